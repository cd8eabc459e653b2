"""Slurm as sites run it: banners, limits, outages and signals. Stand-in programs play the site."""

import signal

import pytest

from bench.sweeps.cluster import slurm
from tests.sweeps.probe import CELLS, SPEC, inherited, summary_of, wait_for
from tests.sweeps.stand_in_slurm import Site

LIMIT = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.fixture
def site(probe):
    site = Site(probe.folder / "site")
    site.environment = site.install()
    probe.spec.write_text(SPEC + '[slurm]\njobs = 4\ninterface = "lo"')
    yield site
    site.rule(reason="Priority")
    probe.close()
    for job in site.jobs():
        site.end(job)


def start(probe, site, hangup=signal.SIG_DFL, **variables):
    with inherited(signal.SIGHUP, hangup):
        return probe.start(env=site.environment | variables)


def stop(client, number=signal.SIGTERM):
    client.send_signal(number)
    return client.communicate(timeout=60)[1]


def nothing_is_left(probe, site):
    return site.jobs() == [] and not list(probe.out.glob(".espinn-private-*"))


def test_jobs_are_followed_by_id_whatever_their_name_their_cluster_and_the_banner(probe, site):
    site.rule(reason="Priority", cluster="east")
    renamed = {"SBATCH_JOB_NAME": "mine", "DASK_JOBQUEUE__SLURM__JOB_EXTRA_DIRECTIVES": "['--job-name=ours']"}
    client = start(probe, site, **renamed)
    wait_for(lambda: site.calls("squeue") >= 2)
    assert len(site.jobs()) == site.calls("sbatch") == 4

    site.end(site.jobs()[0])
    wait_for(lambda: len(site.jobs()) == 4)
    errors = stop(client)
    assert site.calls("sbatch") == 5 and nothing_is_left(probe, site)
    assert errors.count("A job waits in Slurm's queue: Priority") == 1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGHUP, 130), (signal.SIGUSR1, -signal.SIGUSR1)])
def test_a_signal_leaves_no_job_and_no_key(probe, site, number, status):
    client = start(probe, site)
    wait_for(lambda: len(site.jobs()) == 4)
    assert list(probe.out.glob(".espinn-private-*/key.pem"))
    errors = stop(client, number)
    assert client.returncode == status and "Traceback" not in errors
    assert nothing_is_left(probe, site)


def test_a_job_that_is_being_submitted_as_the_client_dies_is_cancelled_too(probe, site):
    site.rule(reason="Priority", slow=True)
    client = start(probe, site)
    wait_for(site.jobs)
    client.kill()
    client.wait()
    site.rule(reason="Priority")
    client.communicate(timeout=60)
    assert nothing_is_left(probe, site)


def test_under_a_submit_limit_and_nohup_the_sweep_goes_on_with_two_jobs(probe, site):
    site.rule(reason=None, limit=2, refusal=LIMIT)
    probe.tell("hold")
    client = start(probe, site, hangup=signal.SIG_IGN)
    wait_for(lambda: site.calls("sbatch") >= 3)
    client.send_signal(signal.SIGHUP)
    wait_for(lambda: len(probe.held()) == 2)
    assert site.jobs() == ["4201", "4202"]
    probe.forget("hold")
    assert summary_of(client)["computed"] == CELLS
    assert probe.complete() and nothing_is_left(probe, site)


def test_a_submission_without_an_answer_takes_a_place(probe, site):
    site.rule(reason="Priority", limit=3, refusal="Socket timed out on send/recv operation")
    client = start(probe, site)
    wait_for(lambda: site.calls("squeue") >= 3)
    assert "sbatch gave no job id" in stop(client)
    assert site.calls("sbatch") == 4 and nothing_is_left(probe, site)


def test_a_limit_on_one_job_is_hopeless_but_not_one_on_a_users_jobs():
    assert all(map(slurm._NEVER_STARTS.fullmatch, ["PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit"]))
    assert not any(map(slurm._NEVER_STARTS.fullmatch, ["Priority", "QOSMaxJobsPerUserLimit"]))


def test_jobs_that_can_never_start_stop_the_sweep_with_slurms_reason(probe, site):
    reason = "QOSMaxWallDurationPerJobLimit"
    site.rule(reason=reason)
    (probe.out / ".espinn-private-of-a-power-cut").mkdir(parents=True)
    client = start(probe, site)
    errors = client.communicate(timeout=60)[1]
    assert client.returncode == 2 and f"Slurm will not start the jobs, for the reason {reason}" in errors
    assert nothing_is_left(probe, site)


def test_an_outage_adds_no_job_and_those_that_stay_are_named(probe, site):
    site.rule(reason="Priority", down=["squeue", "scancel"])
    client = start(probe, site)
    wait_for(lambda: site.calls("squeue") >= 2)
    advice = stop(client).partition("run scancel ")[2].splitlines()[0]
    assert sorted(advice.split()) == site.jobs() and site.calls("sbatch") == 4
    assert not list(probe.out.glob(".espinn-private-*"))
