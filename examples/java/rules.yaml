flow:
  # With every token server away, a client admits these calls: it would read 10 as a count per second.
  - {resource: orders, count: 10, durationInSec: 3600, clusterConfig: {flowId: 1}}
  # With every token server away, each client admits 2 a second by itself.
  - {resource: search, count: 2, clusterConfig: {flowId: 2}}
