"""All-pairs testing of options.

A "cover" is a short list of combinations in which every value of each factor occurs together with
every value of each other factor at least once.
"""

import itertools


def pairs_of(combination):
    return set(itertools.combinations(sorted(combination.items(), key=lambda item: item[0]), 2))


def all_pairs(factors, is_allowed):
    """`is_allowed` judges a combination, or part of one."""
    return [
        ((one, a), (other, b))
        for one, other in itertools.combinations(sorted(factors), 2)
        for a, b in itertools.product(factors[one], factors[other])
        if is_allowed({one: a, other: b})
    ]


def pairwise(factors, is_allowed, rng):
    wanted = all_pairs(factors, is_allowed)
    rng.shuffle(wanted)
    combinations = []
    while wanted:
        left = {*wanted, *(pair[::-1] for pair in wanted)}
        tries = (_complete(dict(pair), factors, is_allowed, left, rng) for pair in wanted[:8])
        combinations.append(max(tries, key=lambda each: len(pairs_of(each) & left)))
        met = pairs_of(combinations[-1])
        wanted = [pair for pair in wanted if pair not in met]
    return combinations


def _complete(chosen, factors, is_allowed, left, rng):
    """Give each other factor the value that makes the most of the pairs that are `left`."""
    for name in rng.sample(list(factors), len(factors)):
        if name not in chosen:
            values = [value for value in factors[name] if is_allowed({**chosen, name: value})]
            gains = {
                value: sum(((name, value), item) in left for item in chosen.items())
                for value in rng.sample(values, len(values))
            }
            chosen[name] = max(gains, key=gains.get)
    return chosen
