from types import SimpleNamespace

from monitor.service.assignor import ShardAssignor

CLUSTER = SimpleNamespace(partitions_for_topic=lambda topic: set(range(5)))


def rebalance(**members):
    """The partitions that each member gets."""
    joined = {name: own.metadata(["orders"]) for name, own in members.items()}
    plan = next(iter(members.values())).assign(CLUSTER, joined)
    for name, own in members.items():
        own.on_assignment(plan[name])
    return {name: {at for _, at in share.partitions()} for name, share in plan.items()}


def test_the_owner_of_a_whole_monitor_keeps_it_until_it_leaves():
    owner, newcomer = ShardAssignor(False), ShardAssignor(False)
    rebalance(b=owner)
    assert rebalance(a=newcomer, b=owner) == {"a": set(), "b": {0, 1, 2, 3, 4}}
    assert rebalance(a=newcomer) == {"a": {0, 1, 2, 3, 4}}


def test_partitions_are_spread_evenly_and_move_only_to_a_newcomer_or_from_a_leaver():
    a, b, c = (ShardAssignor(True) for _ in range(3))
    two = rebalance(b=b, c=c)
    three = rebalance(a=a, b=b, c=c)
    assert sorted(map(len, three.values())) == [1, 2, 2]
    assert set.union(*three.values()) == set(range(5))
    assert three["b"] <= two["b"] and three["c"] <= two["c"]
    after = rebalance(a=a, c=c)
    assert sorted(map(len, after.values())) == [2, 3]
    assert three["a"] <= after["a"] and three["c"] <= after["c"]


def test_a_partition_that_two_members_remember_goes_to_one():
    woken, successor = ShardAssignor(True), ShardAssignor(True)
    rebalance(a=woken), rebalance(b=successor)
    assert sorted(at for own in rebalance(a=woken, b=successor).values() for at in own) == [
        *range(5)
    ]
