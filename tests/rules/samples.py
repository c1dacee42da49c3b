"""A document that uses every kind of rule and every nested part."""

EVERY_KIND = {
    "flow": [
        {"resource": "orders", "count": 100, "durationInSec": 60, "clusterConfig": {"flowId": 2**63 - 1}},
        {"resource": "reports", "count": 5000, "period": "month", "timezone": "Asia/Tokyo", "shadow": True},
        {"resource": "mail/.+", "regex": True, "count": 0.5, "controlBehavior": "pace", "clusterMode": False},
    ],
    "param-flow": [
        {
            "resource": "search",
            "paramIdx": -1,
            "count": 3,
            "burstCount": 2,
            "onRedisFailure": "deny",
            "paramFlowItemList": [{"object": "42", "classType": "long", "count": 30}],
            "clusterConfig": {"flowId": 9, "thresholdType": 0},
        }
    ],
    "degrade": [{"resource": "bank", "grade": "error-ratio", "count": 0.5, "timeWindow": 30}],
    "authority": [{"resource": "refunds", "limitApp": "support,finance"}],
    "system": [{"maxThread": 200, "highestCpuUsage": 0.9}],
    "gw-flow": [
        {
            "resource": "public",
            "count": 20,
            "intervalSec": 3600,
            "paramItem": {
                "parseStrategy": "header",
                "fieldName": "X-Key",
                "pattern": "t-",
                "matchStrategy": 1,
            },
        }
    ],
    "gw-api-group": [
        {
            "apiName": "public",
            "predicateItems": [{"pattern": "/"}, {"items": [{"pattern": "/v1/**", "matchStrategy": "ant"}]}],
        }
    ],
}
