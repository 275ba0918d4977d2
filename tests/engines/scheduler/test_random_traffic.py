"""Seeded traffic, checked against a model of ownership that knows only tokens."""

import random

import pytest

from tests.engines.scheduler.watched import BLOCK, Watched, text

SESSIONS = [(session, salt) for session in "abc" for salt in (None, "acme")]


class Traffic:
    def __init__(self, replica, seed):
        self.replica, self._random = replica, random.Random(seed)
        self.live = {}  # The tokens that each chain may still come back to.
        self.sent = []
        self._prompts, self._jobs, self._releases = {}, {}, []

    def act(self):
        actions = [self._ask, self.replica.step, self._cut, self._repeat, self._end, self._abort]
        (action,) = self._random.choices(actions, [8, 16, 2, 2, 1, 1])
        action()
        for job in [job for job in self._jobs if job not in self.replica.scheduler.requests]:
            _, key, prompt, reply = self._jobs.pop(job)
            if self.live.get(key) is prompt:
                self.live[key] = prompt + reply

    def finish(self):
        for session, salt in SESSIONS:
            self.replica.release(session, salt=salt)
        self.replica.drain()

    def _ask(self):
        pick, between = self._random.choice, self._random.randint
        session, salt, chain = key = *pick(SESSIONS), pick(["main", "side"])
        # Mostly its own history, but also another's, so that blocks have several owners.
        base = self.live.get(pick([key, key, pick([key, *self.live])]), [])[: 12 * BLOCK]
        prompt = base[: pick([None, between(0, len(base))])] + text(tokens=between(5, 40))
        reply = text(tokens=between(1, 20))
        job = self.replica.submit(prompt, reply, session=session, salt=salt, chain=chain)
        self._jobs[job.id] = job, key, prompt, reply
        self.live[key] = self._prompts[key] = prompt
        self.sent.append((prompt + reply, salt))

    def _cut(self):
        if self._prompts:
            key = self._random.choice(list(self._prompts))
            window = self._prompts.pop(key)
            cut = self._random.choice([0, self._random.randrange(len(window))])
            self._releases.append((key[0], {"salt": key[1], "window": window, "cut": cut}))
            self.live[key] = window[:cut]
            self._repeat(self._releases[-1])

    def _repeat(self, release=None):
        if self._releases:
            session, arguments = release or self._random.choice(self._releases)
            assert self.replica.release(session, **arguments) is not None

    def _end(self):
        session, salt = ended = self._random.choice(SESSIONS)
        for key in [key for key in self.live if key[:2] == ended]:
            del self.live[key]
            self._prompts.pop(key, None)
        self.replica.release(session, salt=salt)

    def _abort(self):
        if self._jobs:
            job, *_ = self._jobs.pop(self._random.choice(list(self._jobs)))
            self.replica.abort(job)


@pytest.mark.parametrize("seed", range(8))
def test_no_live_block_is_demoted_and_every_dead_one_is(seed):
    replica = Watched(async_scheduling=seed % 2 == 1)
    traffic, before = Traffic(replica, seed), set()
    for _ in range(400):
        traffic.act()
        now = replica.demoted_ids()
        if moved := now - before:
            for (_, salt, _), tokens in traffic.live.items():
                assert moved.isdisjoint(replica.blocks_of(tokens, salt) if tokens else ())
        before = now
    assert before
    traffic.finish()
    assert all("." not in replica.demoted(tokens, salt) for tokens, salt in traffic.sent)


@pytest.mark.parametrize("seed", range(4))
def test_the_free_queue_stays_whole_under_pressure(seed):
    replica = Watched(blocks=40, async_scheduling=seed % 2 == 1)
    traffic, queue = Traffic(replica, seed), replica.pool.free_block_queue
    for _ in range(1000):
        traffic.act()
        listed = sorted(block.block_id for block in queue.get_all_free_blocks())
        unused = [b.block_id for b in replica.pool.blocks if not (b.ref_cnt or b.is_null)]
        assert (listed, queue.num_free_blocks) == (unused, len(unused))
    traffic.finish()
    assert queue.num_free_blocks == 40
    assert replica.release("a") == 0
