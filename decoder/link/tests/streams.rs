//! TCP links, against servers that behave as OpenOCD's, pyOCD's and J-Link's do.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};

use emb_board::{PATIENCE, wait_for};
use emb_decoder::input::{Attachment, Input};
use emb_link::{Condition, Live, Source};

const BANNER: &[u8] = b"SEGGER J-Link V7.94e - Real time terminal output\r\n\
    Some Vendor J-Link OB compiled Oct 30 2023 12:12:17 V1.0, SN=683000000\r\n\
    Process: JLinkExe\r\n";
const TRACE: &[u8] = b"\xbf\ne\x01 and so on";

fn serve() -> (TcpListener, Source) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (
        listener,
        Source::Tcp {
            address,
            log_address: None,
            channel: None,
        },
    )
}

fn start(source: Source) -> Live {
    Live::start(source, &mut |_| {}).unwrap()
}

/// Expects a fresh connection, and then exactly `expected`.
fn expect(live: &Live, expected: &[u8]) {
    let mut inputs = std::iter::from_fn(|| live.recv_timeout(PATIENCE))
        .filter(|input| !matches!(input, Input::HostTime(_)));
    assert_eq!(
        inputs.next(),
        Some(Input::Attached(Attachment {
            sees_halts: false,
            marks_backlog: false
        }))
    );
    let mut bytes = Vec::new();
    while bytes.len() < expected.len() {
        let Some(Input::Trace(chunk)) = inputs.next() else {
            panic!("the trace broke off")
        };
        bytes.extend(chunk);
    }
    assert_eq!(bytes, expected);
}

pub fn await_condition(live: &Live, wanted: impl Fn(&Condition) -> bool) {
    let reached = wait_for("a condition", || {
        while live.recv_timeout(std::time::Duration::ZERO).is_some() {}
        Ok(wanted(&live.status().condition).then_some(()))
    });
    reached.unwrap_or_else(|_| panic!("stuck at {:?}", live.status().condition));
}

#[test]
fn j_link_is_told_the_channel_and_its_banner_is_skipped() {
    let (listener, source) = serve();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.set_nodelay(true).unwrap();
        stream.write_all(&BANNER[..20]).unwrap();
        let mut request = [0; 35];
        stream.read_exact(&mut request).unwrap();
        for byte in BANNER[20..].iter().chain(TRACE) {
            stream.write_all(&[*byte]).unwrap();
        }
        (request, stream)
    });
    let live = start(source);
    expect(&live, TRACE);
    assert_eq!(
        &server.join().unwrap().0,
        b"$$SEGGER_TELNET_ConfigStr=RTTCh;1$$"
    );
}

#[test]
fn a_named_channel_is_asked_for_without_waiting_for_a_banner() {
    let (listener, _) = serve();
    let address = listener.local_addr().unwrap().to_string();
    let _live = start(Source::Tcp {
        address,
        log_address: None,
        channel: Some(3),
    });
    let mut request = [0; 35];
    listener
        .accept()
        .unwrap()
        .0
        .read_exact(&mut request)
        .unwrap();
    assert_eq!(&request, b"$$SEGGER_TELNET_ConfigStr=RTTCh;3$$");
}

#[test]
fn other_servers_are_sent_nothing_and_are_rejoined() {
    let (listener, source) = serve();
    let live = start(source);
    for _ in 0..2 {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(TRACE).unwrap();
        expect(&live, TRACE);
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(
            stream.read(&mut [0]).unwrap(),
            0,
            "this would reach the firmware as input"
        );
    }
}

#[test]
fn the_wrong_channel_and_a_silent_one_are_named() {
    let (listener, source) = serve();
    let live = start(source);
    let (mut stream, _) = listener.accept().unwrap();
    await_condition(&live, |condition| *condition == Condition::Silent);
    stream
        .write_all(&b"Hello from channel 0\n".repeat(200))
        .unwrap();
    await_condition(&live, |condition| *condition == Condition::NotATrace);
}

#[test]
fn logs_come_from_a_second_port() {
    let ((traces, _), (logs, _)) = (serve(), serve());
    let [address, log_address] =
        [&traces, &logs].map(|listener| listener.local_addr().unwrap().to_string());
    let live = start(Source::Tcp {
        address,
        log_address: Some(log_address),
        channel: None,
    });
    logs.accept().unwrap().0.write_all(&[7]).unwrap();
    assert!(
        std::iter::from_fn(|| live.recv_timeout(PATIENCE))
            .any(|input| input == Input::LogBytes(vec![7]))
    );
}

#[test]
fn a_link_that_cannot_open_gives_a_cause_and_a_next_step() {
    let no_port = Source::Tcp {
        address: "127.0.0.1".into(),
        log_address: None,
        channel: None,
    };
    let missing = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-such-port");
    let no_device = Source::Serial {
        port: missing.display().to_string(),
        baud: 9600,
    };
    for (source, cause, advice) in [
        (no_port, "cannot connect to 127.0.0.1", "HOST:PORT"),
        (no_device, "no-such-port", "Check"),
    ] {
        let error = Live::start(source, &mut |_| {}).err().unwrap();
        assert!(
            error.cause.contains(cause) && error.advice.contains(advice),
            "{error}"
        );
    }
}

#[test]
fn a_port_alone_means_this_machine() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let live = start(Source::Tcp {
        address: format!(":{}", listener.local_addr().unwrap().port()),
        log_address: None,
        channel: None,
    });
    listener.accept().unwrap().0.write_all(b"trace").unwrap();
    expect(&live, b"trace");
}
