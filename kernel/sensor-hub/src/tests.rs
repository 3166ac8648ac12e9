//! The hub's logic on the host, in virtual time.

use std::cell::RefCell;

use crate::motion::Sample;
use crate::pressure::Conversion;
use crate::*;

emb::discard_defmt!();

thread_local! {
    static OUTPUT: RefCell<String> = RefCell::default();
}

fn boot() {
    start(|byte| OUTPUT.with_borrow_mut(|output| output.push(byte.into()))).unwrap();
}

/// Types `line`, and returns what the console prints.
fn ask(cx: &Context, line: &str) -> String {
    OUTPUT.take();
    line.bytes().chain([b'\r']).for_each(console::on_byte);
    cx.sleep(15.millis()).unwrap();
    OUTPUT.take()
}

fn feed(cx: &Context, numbers: impl IntoIterator<Item = u32>, milli_g: i32) {
    for number in numbers {
        motion::on_sample(Sample { number, milli_g });
        cx.sleep(2.millis()).unwrap();
    }
}

#[test]
fn the_console_reports_the_readings_and_takes_commands() {
    emb::sim::test(|cx| {
        boot();
        feed(cx, [1, 4], 640);
        pressure::on_conversion(Conversion {
            number: 16,
            raw: 100_000,
        });
        assert_eq!(
            ask(cx, "status"),
            "150 mg, 100003 Pa, 0 records, 2 missed\n"
        );
        assert_eq!(ask(cx, "level"), "");
        assert!(ask(cx, "status").starts_with("0 mg, "));
        assert!(ask(cx, "status, with far too much after it").starts_with("the commands are"));
    });
}

#[test]
fn a_status_line_does_not_hold_up_the_filter() {
    emb::sim::test(|cx| {
        boot();
        feed(cx, 1..300, 0);
        assert!(OUTPUT.take().contains(" mg, "));
        assert!(FAST_QUEUE.statistics().max_duration_ns < 500_000);
    });
}

#[test]
fn a_minute_has_600_records() {
    emb::sim::test(|cx| {
        boot();
        cx.sleep(60_050.millis()).unwrap();
        assert_eq!(storage::records(), 600);
    });
}
