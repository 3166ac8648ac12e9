//! `--tcp` through a real OpenOCD, and `--serial` through QEMU's UART.

use std::fs::{self, File};
use std::process::Command;

use emb_board::{Firmware, Order, Puppet, wait_for};

use super::rig::{Process, Watch, embtop};

/// Starts OpenOCD, and returns the addresses of its trace and log servers.
fn openocd(puppet: &mut Puppet) -> (Process, [String; 2]) {
    let attach = puppet.probe.openocd_commands().unwrap();
    let block = puppet.image.address_of("_SEGGER_RTT").unwrap();
    let serve = format!(
        "gdb_port disabled; tcl_port disabled; telnet_port disabled; init; \
         rtt setup {block:#x} 16 {{SEGGER RTT}}; rtt start; rtt polling_interval 10; \
         rtt server start 0 1; rtt server start 0 0"
    );
    let path = puppet.board.directory().join("openocd.log");
    let mut command = Command::new("openocd");
    command
        .args(["-c", &attach, "-c", &serve])
        .stderr(File::create(&path).unwrap());
    let mut process = Process(command.spawn().unwrap());
    let addresses = wait_for("OpenOCD to listen", || {
        let log = fs::read_to_string(&path)?;
        anyhow::ensure!(process.0.try_wait()?.is_none(), "OpenOCD ended:\n{log}");
        let ports = log.lines().filter_map(|line| {
            let port = line.split_once("Listening on port ")?.1;
            Some(format!(
                "127.0.0.1:{}",
                port.strip_suffix(" for rtt connections")?
            ))
        });
        Ok(ports.collect::<Vec<_>>().try_into().ok())
    });
    (process, addresses.unwrap())
}

#[test]
fn openocd_carries_the_trace_and_the_logs() {
    let mut puppet = Puppet::start().unwrap();
    let (_openocd, [trace, log]) = openocd(&mut puppet);
    let mut watch =
        Watch::start(
            embtop()
                .arg(&puppet.image.elf)
                .args(["--tcp", &trace, "--tcp-log", &log]),
        );
    watch.catch_up(&puppet);
    puppet.order(Order::Steps(40)).unwrap();
    puppet.order(Order::Stick).unwrap();
    let stuck = Some((Some("BLOCKER"), vec!["FIRST", "SECOND"]));
    watch.until("the stuck queue and the logs", |seen| {
        seen.queue() == stuck && seen.story.logs.len() == 43
    });

    let seen = watch.quit();
    seen.assert_whole(&[43]);
    assert!(!seen.health().sees_halts);
    assert!(
        watch.output().contains("halt"),
        "it must say that it cannot see halts:\n{}",
        watch.output()
    );
}

#[test]
fn a_uart_carries_the_trace_and_state_is_restated_for_a_late_reader() {
    let puppet = Puppet::start_with(Firmware::new("puppet"), |qemu| qemu.serial("pty")).unwrap();
    let output = puppet.board.wait_for_output("(label serial0)").unwrap();
    let port = output
        .split_whitespace()
        .find(|word| word.starts_with("/dev/"))
        .unwrap();
    puppet.order(Order::Steps(2000)).unwrap();
    puppet.order(Order::Stick).unwrap();

    let mut watch = Watch::start(embtop().arg(&puppet.image.elf).args(["--serial", port]));
    watch.until_it_says("nothing arrives");
    puppet.order(Order::UseUart).unwrap();
    watch.until("most of the ring", |seen| seen.health().bytes > 6000);
    // Nothing is restated until the target is next active.
    puppet.order(Order::Rest).unwrap();
    let stuck = Some((Some("BLOCKER"), vec!["FIRST", "SECOND"]));
    watch.until("the stuck queue", |seen| seen.queue() == stuck);

    puppet.order(Order::Unstick).unwrap();
    puppet.order(Order::Steps(50)).unwrap();
    watch.catch_up(&puppet);
    let seen = watch.quit();
    seen.assert_undamaged();
    assert!(seen.steps().ends_with(&Vec::from_iter(2003..2053)));
    assert_eq!(seen.health().lost, 0, "{:?}", seen.health());
}
