from bisect_ort.runtime import scheduler


def test_jobs_that_do_not_fit_together_leave_from_the_last(monkeypatch):
    monkeypatch.setattr(scheduler, "LOOK_EVERY_SECONDS", 0)
    jobs = scheduler.Scheduler()
    early, first, second = jobs.new_slot(60, 100, is_ahead=True), jobs.new_slot(60, 100), jobs.new_slot(60, 100)
    sizes = {early: 30, first: 30, second: 30}
    with jobs.running(early, lambda: sizes[early]), jobs.running(first, lambda: sizes[first]):
        with jobs.running(second, lambda: sizes[second]):
            leaving = []
            for sizes[first] in (30, 60, 99):
                leaving.append([jobs.must_yield(slot) for slot in (first, second, early)])
            assert leaving == [[False, False, False], [False, False, True], [False, True, True]]
        sizes[first] = 30
        first.started -= 20  # it may be a hang, which must not be blamed on shared cores
        assert jobs.must_yield(early)
