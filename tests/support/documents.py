"""Cluster-wide rules that a wire client can reach, as they stand in a rule document."""

GLOBAL, PER_CLIENT = 1, 0


def flow_rule(flow_id, count, *, threshold=GLOBAL, cluster=None, **fields):
    return {
        "resource": f"rule-{flow_id}",
        "count": count,
        "clusterMode": True,
        "clusterConfig": {"flowId": flow_id, "thresholdType": threshold, **(cluster or {})},
        **fields,
    }


def param_rule(flow_id, count, **fields):
    return flow_rule(flow_id, count, paramIdx=0, **fields)
