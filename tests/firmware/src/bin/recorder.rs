//! Drives the bare recorder with seeded events, delays, handlers and classes. It writes the stream
//! to `stream`, and to `raised` its own list of what a reader must find there.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::interrupt::{CriticalSection, Mutex, free};
use emb_firmware::semihosting::{fs::File, io::Write as _};
use emb_firmware::{exit, interrupt};
use emb_trace_format::recorder::{Identity, Output, Recorder, Ring, Source, Spill};
use emb_trace_format::*;

// The kernel is linked, but never called.
emb_firmware::clock!();
emb_firmware::exit_on_panic!();

const RING_WORDS: usize = 301;

static RECORDER: Mutex<Recorder> = Mutex::new(Recorder::new());
static FILES: Mutex<core::cell::OnceCell<[File; 2]>> = Mutex::new(core::cell::OnceCell::new());
static SPILL: Spill<[AtomicU32; 128]> = Spill::new();
static RING: [AtomicU32; RING_WORDS] = [const { AtomicU32::new(0) }; _];
static WRITE: AtomicU32 = AtomicU32::new(0);
static READ: AtomicU32 = AtomicU32::new(0);
static COUNTER: AtomicU32 = AtomicU32::new(0);
static CLASSES: AtomicU32 = AtomicU32::new(Classes::ALL.bits());
static SEED: AtomicU32 = AtomicU32::new(1);

#[derive(Clone, Copy)]
struct Core;

impl Source for Core {
    fn counter(self) -> u32 {
        COUNTER.load(Relaxed)
    }

    fn counter_register(self) -> Option<&'static AtomicU32> {
        Some(&COUNTER)
    }

    fn time(self, counter: u32) -> u64 {
        counter.into()
    }

    fn exception(self) -> u32 {
        // SAFETY: ICSR can always be read. Its low bits are the active exception.
        unsafe { (0xe000_ed04_usize as *const u32).read_volatile() & 0x1ff }
    }

    fn thread(self) -> ObjectId {
        ObjectId::NONE
    }

    fn opened(self) {}
}

fn random(below: u32) -> u32 {
    let next = SEED
        .load(Relaxed)
        .wrapping_mul(747_796_405)
        .wrapping_add(2_891_336_453);
    SEED.store(next, Relaxed);
    (next >> 8) % below
}

/// Mostly short, and often at the edge of what is.
fn number(bits: u32) -> u32 {
    match random(12) {
        0 => (1 << bits) - 2 + random(4),
        1 => random(1 << 17),
        _ => random(1 << bits),
    }
}

fn object() -> ObjectId {
    ObjectId(number(16).max(ObjectId::FIRST_OBJECT))
}

/// Records `event`. If its class is off, the reader should find `instead`.
#[inline(always)]
fn raise(event: Event, instead: Option<Event>) {
    free(|section| {
        let now = Core.counter() + number(10);
        COUNTER.store(now, Relaxed);
        match random(2) {
            0 => RECORDER.borrow(section).record(Core, now, event),
            _ => RECORDER.borrow(section).record_now(Core, event),
        }
        let is_on =
            |event: &Event| Classes::from_bits(CLASSES.load(Relaxed)).contains(event.class());
        note(
            section,
            [Some(event), instead].into_iter().flatten().find(is_on),
        );
    });
}

#[inline(never)]
fn note(section: &CriticalSection, event: Option<Event>) {
    let [mut stream, mut raised] = FILES.borrow(section).get().unwrap().each_ref();
    if let Some(event) = event {
        writeln!(raised, "{} {} {event:?}", Core.counter(), Core.exception()).unwrap();
    }
    while READ.load(Relaxed) != WRITE.load(Relaxed) {
        let read = READ.load(Relaxed);
        stream
            .write_all(&RING[read as usize / 4].load(Relaxed).to_le_bytes())
            .unwrap();
        READ.store((read + 4) % (4 * RING_WORDS as u32), Relaxed);
    }
}

fn any_event() {
    let (id, bits, site) = (object(), BitMask(number(16)), SiteId(number(16)));
    let switch = Event::Switch { thread: id };
    match random(8) {
        0 => raise(switch, None),
        1 => raise(Event::WorkEndIdle { next: id }, Some(switch)),
        2 => raise(
            Event::NotifyBlock {
                next: id,
                mask: bits,
                site,
                mode: WaitMode::All,
            },
            Some(switch),
        ),
        3 => raise(
            Event::WorkEnd {
                item: id,
                requeued: random(2) == 0,
            },
            None,
        ),
        4 => raise(
            Event::SpanBegin {
                label: LabelId(site.0),
            },
            None,
        ),
        5 => {
            let latency = Ticks(u64::from(number(16)) << (random(8) / 7 * 32));
            raise(
                Event::WorkStart {
                    item: id,
                    queue: object(),
                    latency,
                },
                None,
            );
        }
        6 => raise(Event::Unbind { object: id, site }, None),
        _ => raise(
            Event::NotifySet {
                target: id,
                bits,
                site,
                outcome: SetOutcome::Woke,
            },
            None,
        ),
    }
}

#[cortex_m_rt::interrupt]
fn UART0() {
    raise(
        Event::IsrEnter {
            exception: ObjectId(Core.exception()),
        },
        None,
    );
    any_event();
    if random(3) == 0 {
        interrupt::SPI0.pend();
    }
    match (random(2), object()) {
        (0, _) => raise(
            Event::IsrExit {
                resumed: ObjectId::NONE,
            },
            None,
        ),
        (_, thread) => raise(
            Event::IsrExit { resumed: thread },
            Some(Event::Switch { thread }),
        ),
    }
}

/// Its entry and exit are not traced.
#[cortex_m_rt::interrupt]
fn SPI0() {
    any_event();
}

/// After an overflow, the first event that follows a pause must find the room that a reader has made.
fn check_return_from_spill(recorder: &Recorder) {
    let event = || {
        COUNTER.store(Core.counter() + 5000, Relaxed);
        recorder.record_now(Core, Event::Switch { thread: object() });
        recorder.output()
    };
    recorder.set_classes(Classes::ALL);
    while event() != Output::Spill {}
    assert_eq!(event(), Output::Spill);
    READ.store(WRITE.load(Relaxed), Relaxed);
    assert_eq!(event(), Output::Ring);
}

/// From RAM the recorder is out of a call's range, so the linker adds a veneer, which spoils r12.
#[unsafe(link_section = ".data.record_from_ram")]
#[inline(never)]
fn record_from_ram(section: &CriticalSection) {
    let event = Event::Switch {
        thread: ObjectId(ObjectId::FIRST_OBJECT),
    };
    RECORDER.borrow(section).record_now(Core, event);
    note(section, Some(event));
}

#[cortex_m_rt::entry]
fn main() -> ! {
    free(|section| {
        FILES
            .borrow(section)
            .get_or_init(|| [c"stream", c"raised"].map(|name| File::create(name).unwrap()));
        let recorder = RECORDER.borrow(section);
        recorder.start(Core, Identity::default(), &SPILL);
        recorder.attach(0, Ring::new(&RING, &WRITE, &READ).unwrap());
        record_from_ram(section);
    });
    interrupt::UART0.enable_at(1);
    interrupt::SPI0.enable_at(2);
    for _ in 0..6000 {
        match random(200) {
            0 => {
                let classes = Classes::from_bits(random(256).min(127)).completed();
                CLASSES.store(classes.bits(), Relaxed);
                free(|section| RECORDER.borrow(section).set_classes(classes));
            }
            1..30 => interrupt::UART0.pend(),
            30..40 => interrupt::SPI0.pend(),
            _ => any_event(),
        }
    }
    free(|section| {
        RECORDER.borrow(section).seal(Core.counter());
        note(section, None);
        check_return_from_spill(RECORDER.borrow(section));
    });
    exit(0)
}
