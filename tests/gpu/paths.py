"""The cheapest way through a kernel's machine code that does a given amount of work.

A kernel has branches for tails, strides and options, and which are taken is not in the code. So a
path is asked to hold so many of certain instructions, and the shortest that does is a lower bound.
It goes through an inner loop at most once.
"""

import re
from dataclasses import dataclass

from machine_code import Instruction

CALL_COST = 100  # it stands for a routine, such as the slow way to divide


@dataclass
class Block:
    instructions: list[Instruction]
    successors: list[int]


def blocks_of(instructions):
    starts = {0} | {i.target for i in instructions if i.target is not None}
    for this, following in zip(instructions, instructions[1:], strict=False):  # noqa: RUF007
        if this.target is not None or not this.goes_on:
            starts.add(following.address)
    blocks = {}
    block = None
    for instruction in instructions:
        if instruction.address in starts:
            if block is not None and block.instructions[-1].goes_on:
                block.successors.append(instruction.address)
            block = blocks[instruction.address] = Block([], [])
        block.instructions.append(instruction)
        if instruction.target is not None:
            block.successors.append(instruction.target)
    return blocks


def in_flow_order(blocks):
    """The reachable blocks, each before all that it leads to, except by closing a loop."""
    finished, seen, stack = [], {0}, [(0, iter(blocks[0].successors))]
    while stack:
        _, rest = stack[-1]
        following = next((each for each in rest if each not in seen), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(blocks[following].successors)))
    return finished[::-1]


def cheapest(blocks, order, start, is_end, work):
    """From `start` to a block for which is_end(address) holds, or None."""
    wanted = tuple(work.values())
    place = {address: i for i, address in enumerate(order)}
    ways = {start: {(0,) * len(work): (0, ())}}  # by what each has done so far
    best = None
    for address in order[place[start] :]:
        if address not in ways:
            continue
        block = blocks[address]
        own = [sum(bool(re.match(p, i.text)) for i in block.instructions) for p in work]
        for done, (length, path) in ways.pop(address).items():
            now = tuple(min(a + b, most) for a, b, most in zip(done, own, wanted, strict=True))
            way = (
                length + len(block.instructions) + CALL_COST * count(block.instructions, "CALL"),
                (*path, address),
            )
            if now == wanted and is_end(address) and (best is None or way < best):
                best = way
            for following in block.successors:
                if place[following] > place[address]:
                    known = ways.setdefault(following, {})
                    known[now] = min(known.get(now, way), way)
    return best and [i for address in best[1] for i in blocks[address].instructions]


def main_loop(kernel, work):
    """The shortest turn of the loop that does `work`, which is a count for each pattern."""
    blocks = blocks_of(kernel.instructions)
    order = in_flow_order(blocks)
    place = {address: i for i, address in enumerate(order)}
    heads = {to for at in order for to in blocks[at].successors if place[to] <= place[at]}
    turns = [
        cheapest(blocks, order, head, lambda at, head=head: head in blocks[at].successors, work)
        for head in heads
    ]
    assert any(turns), f"no loop of {kernel.name} has {work}"
    return min(filter(None, turns), key=len)


def count(path, pattern):
    return sum(bool(re.match(pattern, instruction.text)) for instruction in path)


def batches_left_pending(path):
    """Of asynchronous copies, by the path's strictest wait."""
    return min(int(n, 16) for i in path for n in re.findall(r"DEPBAR.LE SB\d, (\w+)", i.text))


def bytes_in_flight(path):
    """The most that a thread has asked of global memory before it needs any of it, in SASS."""
    pending, most = [], 0
    for instruction in path:
        opcode, _, operands = instruction.text.partition(" ")
        named = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        is_load = opcode.startswith("LDG.")
        read = set(named[1:] if is_load else named)
        # Loads return in order, so waiting for one waits for those before it.
        waited = [i for i, registers in enumerate(pending) if read & registers]
        pending = pending[waited[-1] + 1 :] if waited else pending
        if is_load and named:
            words = 4 if ".128" in opcode else 2 if ".64" in opcode else 1
            pending.append(set(range(named[0], named[0] + words)))
            most = max(most, 4 * sum(map(len, pending)))
    return most
