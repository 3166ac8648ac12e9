//! Joining a target that has been running, and what embtop can ask of it.

use std::process::Command;
use std::time::Duration;

use emb_board::{Fault, Order, PATIENCE, Puppet, wait_for};
use emb_decoder::model::ThreadState;
use emb_link::gdb::Client;
use emb_trace_format::Classes;

use super::rig::{Watch, on_probe};

#[test]
fn a_stuck_queue_that_sends_nothing_is_right_at_once() {
    let puppet = Puppet::start().unwrap();
    // The ring is full long before the queue sticks, so no event tells of it.
    puppet.order(Order::Steps(2000)).unwrap();
    puppet.order(Order::Stick).unwrap();

    let mut watch = Watch::start(&mut on_probe(&puppet));
    let seen = watch.until("the present", |seen| {
        seen.health().before_attach > 0 && seen.model.is_complete()
    });
    assert_eq!(
        seen.queue(),
        Some((Some("BLOCKER"), vec!["FIRST", "SECOND"]))
    );
    let ThreadState::Blocked(wait) = seen.model.queues().next().unwrap().1.state else {
        panic!("the queue's thread is not blocked");
    };
    assert_eq!(seen.model[wait.object.unwrap()].name, "puppet::GATE");
    watch.until("time to pass with no event", |later| {
        later.model.now() > seen.model.now()
    });

    puppet.order(Order::Unstick).unwrap();
    watch.until("the queue to empty", |seen| {
        seen.queue() == Some((None, vec![]))
    });
    let seen = watch.quit();
    assert_eq!(
        seen.health().lost,
        0,
        "what overflowed before attach is not loss"
    );
    seen.assert_undamaged();
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn overload_after_attach_is_loss_and_is_counted_exactly() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    puppet
        .probe
        .inject(Fault::Delay(Duration::from_millis(100)))
        .unwrap();
    puppet.order(Order::Steps(20_000)).unwrap();
    puppet.probe.heal().unwrap();
    watch.until("the state to be known again", |seen| {
        seen.health().lost > 0 && seen.model.is_complete()
    });
    puppet.order(Order::Steps(1)).unwrap();
    watch.catch_up(&puppet);

    let seen = watch.quit();
    let health = seen.health();
    seen.assert_undamaged();
    assert_eq!((health.before_attach, health.overflows), (0, health.gaps));
    assert!(seen.steps().is_sorted_by(|a, b| a < b));
    assert_eq!(health.events + health.lost, seen.model.event_count());
    // A step is at least a submit, a start, a value and an end.
    assert!(
        health.lost >= 4 * (20_000 - seen.steps().len() as u64),
        "{health:?}"
    );
    assert!(
        watch.output().contains("could not keep up"),
        "{}",
        watch.output()
    );
}

#[test]
fn logs_are_in_order_with_the_events() {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Steps(30)).unwrap();
    let logs = Watch::of(&puppet).quit().story.logs;
    let expected: Vec<_> = (0..33)
        .map(|step| (format!("step {step}"), step + 1))
        .collect();
    assert_eq!(logs, expected);
}

#[test]
fn classes_are_muted_from_the_host_until_it_quits() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::with(&puppet, ["--classes", "work"]);
    puppet.order(Order::Tick).unwrap();
    let muted = watch.until("the filter", |seen| !seen.model.records(Classes::USER));
    let later = watch.until("more work", |seen| {
        seen.story.starts.len() > muted.story.starts.len() + 3
    });
    assert_eq!(later.steps(), muted.steps());

    puppet.probe.inject(Fault::Reset).unwrap();
    watch.until("the next boot", |seen| seen.health().boots == 2);
    puppet.order(Order::Tick).unwrap();
    watch.until("the filter in that boot", |seen| {
        !seen.model.records(Classes::USER)
    });
    assert_eq!(
        watch.quit().health().lost,
        0,
        "a muted event is not a lost one"
    );
    assert!(
        watch.output().contains("not recorded"),
        "{}",
        watch.output()
    );

    let before = puppet.steps().unwrap();
    let mut next = Watch::start(&mut on_probe(&puppet));
    next.until("a step", |seen| seen.steps().last() >= Some(&before));
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn gdb_shares_the_probe_while_the_trace_goes_on() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::with(&puppet, ["--gdb-port", "0"]);
    let address = wait_for("the server's address", || {
        let output = watch.output();
        let found = output
            .split_whitespace()
            .find(|word| word.starts_with("127.0.0.1:"));
        Ok(found.map(|word| {
            word.trim_end_matches(|letter: char| !letter.is_ascii_digit())
                .to_owned()
        }))
    });
    let address = address.unwrap();
    let commands = [
        &format!("target remote {address}"),
        &format!("x/wd {}", puppet.image.address_of("PUPPET_STEPS").unwrap()),
        "detach",
    ];
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args(["-batch", "-nx"]).arg(&puppet.image.elf);
    let output = gdb
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(":\t3"),
        "{output:?}"
    );

    // Several rings' worth goes by while a debugger stops and starts the core. Each burst fits.
    let mut debugger = Client::connect(&address).unwrap();
    for _ in 0..20 {
        debugger.stub().send(b"c").unwrap();
        puppet.order(Order::Steps(50)).unwrap();
        watch.catch_up(&puppet);
        debugger.stub().interrupt().unwrap();
        assert!(debugger.stub().receive(PATIENCE).unwrap().is_some());
    }
    debugger.request(b"D").unwrap();

    puppet.order(Order::Steps(5)).unwrap();
    watch.catch_up(&puppet);
    let seen = watch.quit();
    seen.assert_whole(&[1008]);
    assert!(seen.health().bytes > 2 * u64::from(seen.model.boot().ring_bytes));
    assert_eq!(seen.health().halts, 22);
}

#[test]
fn the_first_event_after_joining_an_overflowed_ring_arrives() {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Steps(2000)).unwrap();
    let mut watch = Watch::start(&mut on_probe(&puppet));
    watch.until("the backlog", |seen| seen.health().bytes > 8000);
    puppet.order(Order::Steps(1)).unwrap();
    assert_eq!(watch.catch_up(&puppet).health().lost, 0);
}
