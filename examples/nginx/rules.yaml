gw-api-group:
  - apiName: pool
    predicateItems:
      - {pattern: /pool/**, matchStrategy: ant}
gw-flow:
  - resource: pool      # 100 a minute in all, under /pool
    resourceMode: api-group
    count: 100
    intervalSec: 60
  - resource: orders    # 5 a minute for each client, on the route that nginx.conf calls "orders"
    count: 5
    intervalSec: 60
    paramItem: {parseStrategy: client-ip}
