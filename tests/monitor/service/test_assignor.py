from types import SimpleNamespace

from monitor.service.assignor import WholeTopicAssignor

CLUSTER = SimpleNamespace(partitions_for_topic=lambda topic: {0, 1, 2})


def rebalance(**members):
    """How many partitions each member gets."""
    joined = {name: own.metadata(["orders"]) for name, own in members.items()}
    plan = WholeTopicAssignor().assign(CLUSTER, joined)
    for name, own in members.items():
        own.on_assignment(plan[name])
    return {name: len(share.partitions()) for name, share in plan.items()}


def test_one_member_gets_every_partition():
    assert rebalance(a=WholeTopicAssignor(), b=WholeTopicAssignor()) == {"a": 3, "b": 0}


def test_the_owner_keeps_its_place_until_it_leaves():
    owner, newcomer = WholeTopicAssignor(), WholeTopicAssignor()
    rebalance(b=owner)
    assert rebalance(a=newcomer, b=owner) == {"a": 0, "b": 3}
    assert rebalance(a=newcomer) == {"a": 3}
