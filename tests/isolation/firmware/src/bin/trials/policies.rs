//! The four fault policies, as `supervise` applies them.

use crate::harness::*;
use crate::system;

trials![
    the_kernel_applies_no_policy,
    restart_and_halt,
    notify,
    escalate,
];

static CHECKER: Thread = Thread::new(Priority::new(7));
static CHECKER_STACK: Stack<2048> = Stack::new();

fn crash(_: &Context) {
    peek(0);
}

/// Gives the supervisor's thread over to `supervise`, and runs `check` in another.
fn supervised(cx: &Context, check: fn(&Context)) {
    let checked = move |cx: &Context| {
        check(cx);
        pass(cx)
    };
    CHECKER.spawn(&CHECKER_STACK, checked).unwrap();
    partition::supervise(cx);
}

fn the_kernel_applies_no_policy(cx: &Context) {
    ROGUE.begins(cx, crash);
    VITAL.begins(cx, crash);
    rest(cx, 20);
    for partition in [&system::ROGUE, &system::VITAL] {
        assert!(!partition.is_running() && partition.take_fault().is_some());
    }
}

fn restart_and_halt(cx: &Context) {
    supervised(cx, |cx| {
        ROGUE.begins(cx, crash);
        PEER.begins(cx, crash);
        rest(cx, 20);
        assert!(system::ROGUE.is_running() && !system::PEER.is_running());
        ROGUE.does(cx, |_| ());
    });
}

fn notify(cx: &Context) {
    supervised(cx, |cx| {
        WATCHED.begins(cx, crash);
        rest(cx, 20);
        assert!(!system::WATCHED.is_running());
        let kind = system::WATCHED.take_fault().map(|it| it.kind);
        assert_eq!(kind, Some(FaultKind::MemoryAccess));
    });
}

fn escalate(cx: &Context) {
    supervised(cx, |cx| {
        expect_the_system_to_stop(true);
        VITAL.begins(cx, crash);
        expect_the_system_to_stop(false);
        panic!("the system went on");
    });
}
