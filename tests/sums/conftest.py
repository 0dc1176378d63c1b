import pytest

from mmdgen.sums.cpu import compiled


@pytest.fixture
def compiled_jobs(monkeypatch):
    """The jobs that the compiled path has answered."""
    jobs, answer = [], compiled.run

    def recording(job, kernels):
        found = answer(job, kernels)
        jobs.append(job)
        return found

    monkeypatch.setattr(compiled, "run", recording)
    return jobs
