//! Budgets, deadlines and shares of the real kernel, on the sim port, as the analyses tell them.

use emb::prelude::*;
use emb::sim::{Sim, busy};
use emb::{Budget, Deadline, Overrun, Recipient, Share};
use emb_decoder::input::Input;
use emb_decoder::lint::{Lint, Lints};
use emb_decoder::model::Restraint;
use emb_decoder::session::Session;
use emb_decoder::why::{Explanation, PartKind, Why};
use emb_demo::Demo;
use emb_trace_format::{Event, OverrunPolicy, SubmitResult, Ticks};
use serde_json::json;

use crate::script::{self, Script};
use crate::simulated::Recording;
use crate::support::{decode, embtrace};

static STACKS: [Stack<1024>; 3] = [const { Stack::new() }; 3];
static LOW: Thread = Thread::new(Priority::new(2));
static LONG: Work = Work::new(|_| busy(3.millis()));
static LATE: Work = Work::new(|_| busy(10.micros()));

const fn queue(overrun: Overrun) -> WorkQueue {
    let budget = Budget::new(Duration::from_millis(2), Duration::from_millis(10), overrun);
    WorkQueue::new(Priority::new(4)).with_budget(budget)
}

static SUSPENDED: WorkQueue = queue(Overrun::Suspend);
static DEMOTED: WorkQueue = queue(Overrun::Demote(Priority::new(1)));
static NOTIFIED: WorkQueue = queue(Overrun::Notify(Recipient::Itself));

/// `LONG` needs 3 ms of a budget of 2 in 10, `LATE` is behind it, and `LOW` is busy for 5 ms.
fn boot(queue: &'static WorkQueue) -> Sim {
    let sim = Sim::new();
    emb::names!(sim, SUSPENDED, DEMOTED, NOTIFIED, LOW, LONG, LATE);
    queue.start(&STACKS[0]).unwrap();
    LOW.start(&STACKS[1], |_| busy(5.millis())).unwrap();
    queue.submit(&LONG).unwrap();
    queue.submit(&LATE).unwrap();
    sim
}

pub fn suspension() -> Vec<u8> {
    Recording::of(boot(&SUSPENDED), 400).capture()
}

/// In microseconds.
fn parts(case: &Explanation) -> Vec<(PartKind, &str, u64)> {
    let parts = case.parts.iter();
    parts.map(|it| (it.kind, &*it.name, it.ns / 1000)).collect()
}

fn worst_start(recording: &Recording) -> Explanation {
    let mut why = Why::default();
    let session = recording.show(&mut why);
    assert_eq!(session.model().health().contradictions, 0);
    why.worst_starts(session.model(), |_| true).remove(0)
}

#[test]
fn why_names_a_budget_suspension() {
    let case = worst_start(&Recording::of(boot(&SUSPENDED), 400));
    assert_eq!(
        parts(&case),
        [
            (PartKind::BudgetSuspension, "overruns::SUSPENDED", 8000),
            (PartKind::Handler, "overruns::LONG", 3000)
        ]
    );
    let told = "budget suspension overruns::SUSPENDED: it had used its 2.00 ms in 10.0 ms";
    assert!(case.to_string().contains(told), "{case}");
}

#[test]
fn why_names_a_demotion_and_who_ran_instead() {
    let case = worst_start(&Recording::of(boot(&DEMOTED), 20));
    assert_eq!(
        parts(&case),
        [
            (PartKind::BudgetDemotion, "overruns::DEMOTED", 5000),
            (PartKind::Handler, "overruns::LONG", 3000)
        ]
    );
    assert_eq!(
        case.parts[0].detail.as_deref(),
        Some("overruns::LOW ran instead")
    );
}

#[test]
fn an_overrun_that_only_notifies_is_the_kernels_doing_and_delays_nothing() {
    let recording = Recording::of(boot(&NOTIFIED), 20);
    assert_eq!(
        parts(&worst_start(&recording)),
        [(PartKind::Handler, "overruns::LONG", 3000)]
    );
    let decoded = decode(&recording.capture()).unwrap();
    let bit = &decoded.who[0];
    assert_eq!(
        json!([bit["name"], bit["setters"][0]["context"]]),
        json!(["K_BUDGET", "kernel"])
    );
    let interrupts = decoded.stats["interrupts"].as_array().unwrap();
    assert!(interrupts.iter().all(|it| it["traced"] == true));
}

#[test]
fn why_names_a_throttled_share() {
    static RADIO: Share = Share::new(30).with_window(Duration::from_millis(10));
    static SHARED: WorkQueue = WorkQueue::new(Priority::new(4)).with_share(&RADIO);
    static FLOOD: Work = Work::new(|_| busy(30.millis()));
    let sim = Sim::new();
    emb::names!(sim, RADIO, SHARED, FLOOD, LOW, LATE);
    SHARED.start(&STACKS[0]).unwrap();
    LOW.start(&STACKS[1], |_| busy(20.millis())).unwrap();
    SHARED.submit(&FLOOD).unwrap();
    SHARED.submit(&LATE).unwrap();
    let recording = Recording::of(sim, 400);
    // The less urgent thread can have run before the flood ended only through the throttle.
    assert_eq!(
        parts(&worst_start(&recording)),
        [
            (PartKind::Handler, "overruns::FLOOD", 30_000),
            (PartKind::ShareThrottle, "overruns::RADIO", 20_000)
        ]
    );
    let share = &decode(&recording.capture()).unwrap().stats["shares"][0];
    let figures = ["name", "percent", "window_ns", "throttled", "cpu_ns"].map(|key| &share[key]);
    assert_eq!(
        json!(figures),
        json!(["overruns::RADIO", 30, 10_000_000, false, 30_010_000])
    );
}

#[test]
fn stats_lint_and_check_agree_on_an_overrun() {
    let capture = suspension();
    assert_eq!(
        decode(&capture).unwrap().stats["budgets"],
        json!([{
            "thread": "overruns::SUSPENDED", "policy": "suspend", "capacity_ns": 2_000_000,
            "period_ns": 10_000_000, "share": null, "overruns": 1, "misses": 0, "exact": true,
            "worst_miss_ns": null, "suspended_ns": 8_000_000, "demoted_ns": 0, "throttled_ns": 0,
        }])
    );
    let found = embtrace(&["lint", "-", "--json"], &capture).json();
    assert_eq!(
        found[0]["message"],
        "overruns::SUSPENDED used up its budget of 2.00 ms, and was suspended for 8.00 ms"
    );
    let status = |limit| embtrace(&["check", "-", "--max-overruns", limit], &capture).status;
    assert_eq!(["1", "0", "suspended=0"].map(status), [0, 1, 1]);
}

#[test]
fn a_missed_deadline_is_a_finding_and_a_kept_one_is_not() {
    static JOBS: WorkQueue =
        WorkQueue::new(Priority::new(4)).with_deadline(Deadline::after(Duration::from_millis(2)));
    let [kept, missed] = [&LATE, &LONG].map(|work| {
        let sim = Sim::new();
        emb::names!(sim, JOBS, LONG, LATE);
        JOBS.start(&STACKS[0]).unwrap();
        JOBS.submit(work).unwrap();
        let (recording, mut lints) = (Recording::of(sim, 400), Lints::default());
        let session = recording.show(&mut lints);
        let check = embtrace(&["check", "-", "--max-misses", "0"], &recording.capture());
        let found = lints.findings(session.model()).into_iter();
        (
            found.map(|it| (it.lint, it.message)).collect::<Vec<_>>(),
            check.status,
        )
    });
    assert_eq!(kept, (vec![], 0));
    let message = "overruns::JOBS missed its deadline by 1.00 ms".to_owned();
    assert_eq!(missed, (vec![(Lint::DeadlineMiss, message)], 1));
}

#[test]
fn a_snapshot_shows_a_thread_that_is_out_of_budget() {
    let mut demo = Demo::new(boot(&SUSPENDED));
    demo.run_for(Duration::from_millis(4));
    let restatement = demo.snapshot().unwrap().restatement().unwrap();
    let mut session = Session::new(demo.symbols());
    for input in [Input::Snapshot(restatement), Input::EndOfBacklog] {
        session.feed(&input, &mut ());
    }
    let model = session.model();
    let [held] = *model.restrained() else {
        panic!("{:?}", model.restrained())
    };
    let protection = &model[held].protection;
    assert_eq!(model[held].name, "overruns::SUSPENDED");
    assert_eq!(protection.restraint(), Some(Restraint::Suspended));
    assert_eq!(protection.overrun.unwrap().unwrap().until, Some(10_000_000));
    assert_eq!(protection.overruns.total(), 1);
}

/// The overrun is lost. `RX` is submitted at 1 ms, and starts at the refill at 5 ms. Meanwhile
/// `APP` runs, which is less urgent and no cause.
fn refill_after_a_gap(budget_is_known: bool) -> Explanation {
    let overrun = Event::BudgetOverrun {
        thread: script::QUEUE,
        policy: OverrunPolicy::Suspend,
        consumed: Ticks(100),
        capacity: Ticks(100),
        refill_in: Ticks(50),
    };
    let refill = Event::BudgetReplenish {
        thread: script::QUEUE,
        left: Ticks(100),
    };
    let mut script = Script::new();
    if budget_is_known {
        script.event(overrun).after(50).event(refill);
    }
    let before = script.seal().input();
    script.at(500).event(overrun).seal().bytes();
    script.at(900).switch(script::QUEUE);
    script.event(Event::QueueIdle { next: script::APP });
    script.at(1000).submit(script::RX, SubmitResult::Queued);
    script.at(5000).event(refill).switch(script::QUEUE);
    let inputs = vec![before, script.start(script::RX, 4000).seal().input()];
    let symbols = script::symbols();
    worst_start(&Recording { symbols, inputs })
}

#[test]
fn a_refill_shows_what_a_gap_hid_and_no_more() {
    let (known, unknown) = (refill_after_a_gap(true), refill_after_a_gap(false));
    assert_eq!(
        parts(&known),
        [(PartKind::BudgetSuspension, "uart::QUEUE", 4000)]
    );
    assert_eq!(
        parts(&unknown),
        [(PartKind::Unattributed, "unattributed", 4000)]
    );
}
