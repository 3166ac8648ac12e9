//! embtop comes through each fault of the probe, the cable and the chip.

use std::time::Duration;

use emb_board::{Activity, Fault, Order, Puppet, wait_for};

use super::rig::{Watch, on_probe};

const AT_BOOT: u32 = Puppet::STEPS_AT_BOOT;

/// Events and logs are raised before, during and after `fault`, and every one must arrive once.
fn comes_through(fault: Fault, meanwhile: impl Fn(&Puppet, &mut Watch)) {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    puppet.order(Order::Steps(10)).unwrap();
    puppet.probe.inject(fault).unwrap();
    puppet.order(Order::Steps(10)).unwrap();
    meanwhile(&puppet, &mut watch);
    puppet.probe.heal().unwrap();
    puppet.order(Order::Steps(10)).unwrap();
    watch.catch_up(&puppet);

    let seen = watch.quit();
    seen.assert_whole(&[AT_BOOT + 30]);
    let logs: Vec<_> = seen.story.logs.into_iter().map(|(text, _)| text).collect();
    let expected: Vec<_> = (0..AT_BOOT + 30)
        .map(|step| format!("step {step}"))
        .collect();
    assert_eq!(logs, expected);
    let log = puppet.probe.log();
    assert!(log.left_undisturbed(), "{:?}", log.activity);
}

fn until_spent(puppet: &Puppet, _: &mut Watch) {
    let spent = || Ok((!puppet.probe.is_faulty()).then_some(()));
    wait_for("the fault to be met", spent).unwrap();
}

#[test]
fn a_sleeping_chips_zeros_are_named_and_are_no_reset() {
    comes_through(Fault::ZeroReads(u32::MAX), |_, watch| {
        watch.until_it_says("asleep")
    });
}

#[test]
fn a_sleeping_chips_old_data_is_not_counted_twice() {
    comes_through(Fault::OldReads(40), until_spent);
}

#[test]
fn wait_answers_lose_nothing() {
    comes_through(Fault::Wait(40), until_spent);
}

#[test]
fn fault_answers_lose_nothing() {
    comes_through(Fault::BusFault(40), until_spent);
}

#[test]
fn a_pulled_cable_is_reported_and_loses_nothing_that_the_ring_held() {
    comes_through(Fault::Disconnect, |_, watch| {
        watch.until_it_says("Reconnecting")
    });
}

#[test]
fn a_slow_probe_loses_nothing() {
    comes_through(Fault::Delay(Duration::from_millis(20)), |puppet, watch| {
        watch.catch_up(puppet);
    });
}

#[test]
fn a_wild_read_offset_stops_neither_the_target_nor_the_trace() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    for wild in [u32::MAX, 0x2000_0000, 8192, 4097] {
        puppet.probe.inject(Fault::WildReadOffset(wild)).unwrap();
        puppet.order(Order::Steps(5)).unwrap();
        let before = puppet.steps().unwrap();
        puppet.order(Order::Tick).unwrap();
        watch.until("a later step", |seen| seen.steps().last() >= Some(&before));
        puppet.order(Order::Rest).unwrap();
    }
    watch.catch_up(&puppet);

    // While the offset is wild the target cannot tell what is free, so it drops and counts.
    let seen = watch.quit();
    seen.assert_undamaged();
    assert_eq!(seen.health().boots, 1);
    assert!(
        seen.steps().is_sorted_by(|a, b| a < b),
        "{:?}",
        seen.steps()
    );
    let missing = u64::from(puppet.steps().unwrap()) - seen.steps().len() as u64;
    assert!(
        seen.health().lost >= missing,
        "{missing} steps are missing: {:?}",
        seen.health()
    );
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn a_reset_starts_a_new_boot_and_keeps_the_last() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    // The first reset leaves the ring's offsets just as they were.
    for boots in [2, 3] {
        puppet.probe.inject(Fault::Reset).unwrap();
        watch.until("the next boot", |seen| {
            seen.health().boots == boots && seen.steps().len() == 3
        });
        puppet.order(Order::Steps(boots as u32)).unwrap();
        watch.catch_up(&puppet);
    }
    watch
        .quit()
        .assert_whole(&[AT_BOOT, AT_BOOT + 2, AT_BOOT + 3]);
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn a_reset_while_the_cable_is_out_is_a_new_boot() {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Steps(7)).unwrap();
    let mut watch = Watch::of(&puppet);
    puppet.probe.inject(Fault::Disconnect).unwrap();
    watch.until_it_says("Reconnecting");
    puppet.probe.inject(Fault::Reset).unwrap();
    puppet.probe.heal().unwrap();
    watch.until("the next boot", |seen| {
        seen.health().boots == 2 && seen.steps().len() == 3
    });
    watch.quit().assert_whole(&[AT_BOOT + 7, AT_BOOT]);
}

#[test]
fn the_last_runs_block_is_not_shown_as_the_new_boot() {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Steps(20)).unwrap();
    puppet.probe.inject(Fault::StaleBlock).unwrap();
    let mut watch = Watch::start(&mut on_probe(&puppet));
    watch.until_it_says("from the last run");
    puppet.probe.heal().unwrap();
    watch.until("the new boot", |seen| seen.steps().len() == 3);
    watch.quit().assert_whole(&[AT_BOOT]);
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn attaching_and_quitting_touch_no_register_and_free_the_probe() {
    let puppet = Puppet::start().unwrap();
    let flags = puppet.image.address_of("_SEGGER_RTT").unwrap() + 2 * 24 + 20;
    Watch::of(&puppet).quit();
    assert_eq!(puppet.board.read_word(flags).unwrap(), 0);
    let is_free = || Ok((puppet.probe.log().activity.len() > 1).then_some(()));
    wait_for("the probe to be free", is_free).unwrap();
    assert_eq!(
        puppet.probe.log().activity,
        [Activity::Connected, Activity::Disconnected]
    );
}

#[test]
fn a_host_that_sets_block_if_full_and_dies_does_not_stop_the_target() {
    let puppet = Puppet::start().unwrap();
    let mut killed = Watch::of(&puppet);
    let block = puppet.image.address_of("_SEGGER_RTT").unwrap();
    killed.process.signal("KILL");
    for channel in 0..2 {
        let flags = block + 24 + channel * 24 + 20;
        puppet.board.write(flags, &2u32.to_le_bytes()).unwrap();
    }
    // Many times what either ring holds.
    puppet.order(Order::Steps(1000)).unwrap();

    let mut watch = Watch::start(&mut on_probe(&puppet));
    watch.until("the backlog", |seen| {
        seen.health().bytes > 8000 && !seen.story.logs.is_empty()
    });
    puppet.order(Order::Steps(1)).unwrap();
    watch.catch_up(&puppet);
    let seen = watch.quit();
    seen.assert_undamaged();
    let [kept @ .., (report, _), (last, _)] = &seen.story.logs[..] else {
        panic!("too few logs: {:?}", seen.story.logs);
    };
    let dropped = 1000 - kept.len();
    assert_eq!(
        *report,
        format!("({dropped} log messages did not fit in the ring)")
    );
    assert_eq!(*last, format!("step {}", AT_BOOT + 1000));
}
