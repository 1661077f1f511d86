"""Look for damage in all logs together: copies, other intervals, absurd values and jumps."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wm.errors import BadInput
from wm.logs.extremes import judge
from wm.logs.log import MOST_LEFT_OUT, Log, Logged, runs_of
from wm.logs.names import plain
from wm.logs.sequence import ALIKE, EQUALLY_LONG, OTHER_INTERVAL

_ROLES = ("observations", "actions", "rewards")
_MOST_NOTICES = 10
_MOST_COLUMNS = 2048
_FEWEST_STEPS, _FEWEST_JUMPS = 50, 3
_JUMP = 2.5
"""In moves that nine steps of ten stay below."""


def digest_of(value: Any) -> str:
    """Of the numbers in nested lists, tuples and mappings."""
    digest = hashlib.sha256()

    def update(value: Any) -> None:
        if isinstance(value, Mapping | tuple | list):
            for each in value.values() if isinstance(value, Mapping) else value:
                update(each)
        else:
            digest.update(np.asarray(value).tobytes())

    update(value)
    return digest.hexdigest()


def drop_copies(logs: list[Log]) -> None:
    """A source is a copy if earlier ones have all of its episodes, however it was saved."""
    known: dict[str, Log] = {}
    for log in logs if len(logs) > 1 else ():
        digests = [digest_of(episode) for episode in log.episodes]
        earlier = [known[digest].source for digest in digests if digest in known]
        if earlier and len(earlier) == len(digests):
            log.leave_out("in a copy", f"{log.source} repeats {earlier[0]}, and is left out")
        elif earlier:
            again = f"{len(earlier):,} of its episodes are also in {earlier[0]}"
            log.notices.append(f"{log.source}: {again}, and count twice")
        for digest in digests:
            known.setdefault(digest, log)


def drop_other_intervals(logs: list[Log]) -> None:
    if not (timed := [(log.interval, log) for log in logs if log.interval and log.episodes]):
        return
    intervals = np.array([interval for interval, _ in timed])
    steps = np.array([log.steps for _, log in timed])
    usual = np.quantile(intervals, 0.5, weights=steps, method="inverted_cdf")
    odd = np.abs(np.log(intervals / usual)) > np.log(ALIKE)
    for interval, log in (timed[number] for number in np.flatnonzero(odd)):
        log.leave_out(
            OTHER_INTERVAL,
            f"{log.source}: its {log.rows:,} rows are {interval:g} apart, and "
            f"{steps[~odd].sum():,} steps of other sources take {usual:g}. "
            f"{EQUALLY_LONG}, so it is left out",
        )
    lost = [log.left_out[OTHER_INTERVAL] for log in logs]
    if sum(lost) > MOST_LEFT_OUT * (sum(lost) + steps[~odd].sum()):
        worst = logs[int(np.argmax(lost))]
        seen = next(x for x in worst.notices if EQUALLY_LONG in x).partition(EQUALLY_LONG)[0]
        advice = "Keep the rows of one interval, or resample them to one"
        raise BadInput(f"{seen}{EQUALLY_LONG}, and over a quarter would be lost. {advice}")


class _Joined:
    """The `observations`, `actions` or `rewards` of all episodes, as `[rows, numbers]`."""

    def __init__(self, logs: list[Log], role: str) -> None:
        self.owners = [(log, n) for log in logs for n in range(len(log.episodes))]
        self.episodes = [log.episodes[n] for log, n in self.owners]
        arrays = [getattr(episode, role) for episode in self.episodes]
        self.edges = np.cumsum([0, *map(len, arrays)])
        self.values = np.zeros((self.edges[-1], 0))
        # Nested values and pictures have no columns, and arrays that differ are refused later.
        shapes = {x.shape[1:] if isinstance(x, np.ndarray) else None for x in arrays}
        alike = len(shapes) == 1 and None not in shapes
        pixels = alike and role == "observations" and arrays[0].itemsize == 1
        if alike and not pixels and arrays[0][0].size <= _MOST_COLUMNS:
            self.values = np.concatenate(arrays).reshape(self.edges[-1], -1)
        self.first, self.terminal = np.zeros((2, len(self.values)), bool)
        self.first[self.edges[:-1]] = True
        self.terminal[self.edges[1:] - 1] = [episode.terminated for episode in self.episodes]

    def columns(self, role: str, skipped: Sequence[str]) -> Iterator[tuple[int, str]]:
        """The places and names of those that hold amounts."""
        names = set(map(plain, skipped))
        if role in names or not self.owners:
            return
        log = self.owners[0][0]
        for number in range(self.values.shape[1]):
            name = log.name(role, number)
            if name not in log.words and plain(name) not in names:
                yield number, name

    def origin(self, row: int) -> tuple[Log, str]:
        episode = np.searchsorted(self.edges, row, "right") - 1
        log, number = self.owners[episode]
        origins = log.origins[number]
        return log, f"{log.source}, row {origins[min(row - self.edges[episode], len(origins) - 1)]}"


def drop_absurd(logs: list[Log], trusted: Sequence[str]) -> None:
    """Leave out the steps that touch a sentinel or an absurd value, but in `trusted` columns."""
    lost: dict[int, np.ndarray] = {}
    notices: list[tuple[Log, str]] = []
    remarks: list[tuple[Log, str]] = []
    for role in _ROLES:
        joined = _Joined(logs, role)
        bad = np.zeros(len(joined.values), bool)
        for number, name in joined.columns(role, trusted):
            values = joined.values[:, number]
            verdict = judge(values, role, joined.first, joined.terminal)
            for marked in (x for x in verdict if x.any()):
                log, place = joined.origin(row := int(marked.argmax()))
                seen = f"{place}, column '{name}' holds {values[row]:.10g}"
                if len(rest := values[~verdict.absurd & ~marked]):
                    seen += f", where the rest lie from {rest.min():.4g} to {rest.max():.4g}"
                seen += f". {marked.sum():,} such value(s)"
                if marked is verdict.kept:
                    remarks.append((log, f"{seen} may be true, and stay. Empty them if not"))
                    continue
                advice = f"If they are true, add '{name}' to data.trusted"
                if marked.mean() > MOST_LEFT_OUT:
                    raise BadInput(f"{seen} of {len(marked):,} are no readings. {advice}")
                notices.append((log, f"{seen} are taken for faults, and left out. {advice}"))
            bad |= verdict.absurd
        for episode in np.unique(np.searchsorted(joined.edges, np.flatnonzero(bad), "right") - 1):
            own = bad[joined.edges[episode] : joined.edges[episode + 1]]
            own = own[1:] | own[:-1] if role == "observations" else own
            lost[episode] = lost.get(episode, False) | own
    for log, notice in (notices + remarks)[:_MOST_NOTICES]:
        log.notices.append(notice)
    if len(notices) > _MOST_NOTICES:
        log.notices.append(f"{len(notices) - _MOST_NOTICES:,} more columns hold such faults")
    for episode in sorted(lost, reverse=True):
        _cut(*joined.owners[episode], lost[episode])


def _cut(log: Log, number: int, lost: np.ndarray) -> None:
    """Replace an episode by the pieces between its `lost` steps."""
    (seen, acted, rewards, ended), origins = log.episodes[number], log.origins[number]
    pieces = runs_of(~lost).tolist()
    log.episodes[number : number + 1] = [
        Logged(seen[a : b + 1], acted[a:b], rewards[a:b], bool(ended and b == len(lost)))
        for a, b in pieces
    ]
    log.origins[number : number + 1] = [origins[a : b + 1] for a, b in pieces]
    log.left_out["at or just before a sentinel or an absurd value"] += int(lost.sum())


def _moves(joined: _Joined, real: np.ndarray, angles: Sequence[str]) -> Iterator[np.ndarray]:
    """For each observation that moves: from each row to the next, in its usual `real` moves."""
    for number, _ in joined.columns("observations", angles) if real.sum() >= _FEWEST_STEPS else ():
        moves = np.abs(np.diff(joined.values[:, number].astype(float)))
        if usual := np.quantile(moves[real], 0.9):
            yield moves / usual


def _unpaired(logs: list[Log]) -> tuple[_Joined, np.ndarray, np.ndarray]:
    """Their observations, the rows that begin a move, and those that begin an episode's last."""
    joined = _Joined([log for log in logs if not log.paired], "observations")
    real = ~joined.first[1:] & ~joined.terminal[1:]  # A termination's observation is a copy.
    return joined, real, np.flatnonzero(real & ~np.append(real[1:], False))


def drop_late_resets(logs: list[Log], angles: Sequence[str]) -> None:
    """Where ends are marked a row late, the last step of an episode is a reset.

    It jumps, and the next episode goes on from where it led. After a crash, that would jump too.
    """
    joined, real, ends = _unpaired(logs)
    episodes = np.searchsorted(joined.edges, ends, "right") - 1
    followed = episodes < len(joined.episodes) - 1
    if followed.sum() < _FEWEST_JUMPS:
        return
    late = np.zeros(len(ends), bool)
    smooth = followed.copy()
    for moves in _moves(joined, real, angles):
        onward = moves[joined.edges[episodes[followed] + 1] - 1]
        smooth[followed] &= onward <= _JUMP
        if np.median(moves[ends]) > _JUMP * max(1, np.median(moves[ends - 1]), np.median(onward)):
            late |= moves[ends] > _JUMP
    if late.sum() < _FEWEST_JUMPS:
        return
    log, place = joined.origin(ends[late.argmax()] + 1)
    late |= smooth  # A reset may happen to land nearby.
    log.notices.append(
        f"{place}: the observation jumps far more than in other steps, as in the last step of most "
        f"episodes. Their ends seem to be marked a row late, so {late.sum():,} such steps are "
        "taken for resets, and left out"
    )
    for episode in episodes[late][::-1]:
        _end_a_row_earlier(*joined.owners[episode])


def _end_a_row_earlier(log: Log, number: int) -> None:
    seen, acted, rewards, ended = log.episodes[number]
    seen = np.concatenate([seen[:-2], seen[-3:-2]]) if ended else seen[:-1]
    log.episodes[number] = Logged(seen, acted[:-1], rewards[:-1], ended)
    log.origins[number] = log.origins[number][:-1]
    log.left_out["at an end that is marked a row late"] += 1
    if len(rewards) == 1:
        del log.episodes[number], log.origins[number]


def warn_of_jumps(logs: list[Log], angles: Sequence[str]) -> None:
    """A reset that is not marked as an episode's end would be learned as a move."""
    joined, real, ends = _unpaired(logs)
    votes, voters, late = np.zeros(len(real), int), 0, np.zeros(len(real), bool)
    for moves in _moves(joined, real, angles):
        voters += 1
        votes += real & (moves > _JUMP)
        # Where the last step of most episodes jumps and the one before does not, it may be a reset.
        last, before = np.median(moves[ends]), np.median(moves[ends - 1])
        if len(ends) >= _FEWEST_JUMPS and last > _JUMP * max(1, before):
            late[ends] |= moves[ends] > _JUMP
    votes[ends] = 0  # A crash may well jump.
    jumps = late | (votes > voters / 2)
    if jumps.sum() >= _FEWEST_JUMPS:
        log, place = joined.origin(int(jumps.argmax()) + 1)
        cause = "If an episode begins there, mark the row before as an end, or give --episode"
        if late.sum() > jumps.sum() / 2:
            cause = "Most are the last of their episode, so the ends may be marked a row late"
        log.notices.append(
            f"{place}: the observation jumps far more than in other steps. {jumps.sum():,} such "
            f"steps are learned as moves. {cause}"
        )
