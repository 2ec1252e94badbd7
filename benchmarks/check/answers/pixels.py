"""What the scripts that look at screens and boards do to them, and how their workers explore."""

from math import log

import torch

from ..calls import Function
from .registry import CHANCE, answer, frequencies, repeated


@answer("frames, size")
def screen_tensor(f: Function) -> None:
    frames = torch.zeros(1, 6, 6, 4, dtype=torch.uint8)
    frames[0, :3, :, 1], frames[0, 4, 1, 0] = 255, 153  # the top half of one channel, and one dot of the other
    for layout in (frames, frames.movedim(-1, 1)):
        f(layout, 2).gives([[0, 0, 0.6 / 9, 0, 1, 1, 0, 0, *[0] * 8]])


@answer("args, index")
def worker_policy(f: Function) -> None:
    args, logits = f.flags(greedy_workers=1, epsilon_workers=2, epsilon=0.6), repeated([0, log(2), log(7)])
    for index, shares in enumerate([[0, 0, 1], [0.2, 0.2, 0.6], [0.2, 0.2, 0.6], [0.1, 0.2, 0.7]]):
        f(args, index).has("frequencies where π = [0.1, 0.2, 0.7]", lambda choose: frequencies(choose(logits)), shares,
                           CHANCE)


@answer("n")
def view_side(f: Function) -> None:
    for n, side in [(4, 7), (5, 11), (6, 11)]:
        f(n).gives(side)


@answer("planes")
def centred_on_head(f: Function) -> None:
    planes = torch.zeros(1, 4, 3, 3)
    planes[0, 1, 1, 2] = planes[0, 0, 2, 1] = 1  # the head, which goes to (3, 3), and the apple
    board = [[1, row, column] for row in (2, 3, 4) for column in (1, 2, 3)]
    f(planes).has("lit (plane, row, column)", lambda view: view.view(4, 7, 7).nonzero(), [[0, 4, 2], *board]).has(
        "sum", torch.sum, 10).has("sum of the input afterwards", lambda _: planes.sum(), 2)
