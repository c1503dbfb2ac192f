from tests.sweeps.support import scripted

NOISE = (0.0, 0.3, -0.2, 0.1)


def scoring(acc, bwt=lambda settings: -5.0):
    """A trial with these figures, plus an offset that its seed gives every cell, and a little noise."""

    def trial(job):
        settings = job.config.flat()
        level = acc(settings)
        if level is None:
            return scripted(job, status="failed")
        level += 10 * job.seed + NOISE[job.seed] * (level % 7)
        if settings.get("method") == "joint":
            return scripted(job, [[level, level]])
        return scripted(job, [[level - bwt(settings)], [level, level]])

    return trial
