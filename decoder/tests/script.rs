//! Drives the real recorder with chosen events at chosen times. A tick is a microsecond.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb_decoder::input::Input;
use emb_decoder::symbols::{SourceLine, SymbolTable};
use emb_trace_format::recorder::{Identity, Recorder, Ring, Source, Spill};
use emb_trace_format::*;

pub const BUILD: u32 = 0x1234_abcd;
pub const IDLE: ObjectId = ObjectId(600);
pub const APP: ObjectId = ObjectId(610);
pub const QUEUE: ObjectId = ObjectId(620);
pub const RX: ObjectId = ObjectId(630);
pub const TX: ObjectId = ObjectId(640);
pub const FRAMES: ObjectId = ObjectId(650);
pub const UART: ObjectId = ObjectId(16);
/// Site `n` is line `n` of `src/uart.rs`.
const SITES: u32 = 100;
const RING_WORDS: usize = 1024;

pub fn symbols() -> Arc<SymbolTable> {
    let objects = [
        (IDLE, "idle"),
        (APP, "uart::APP"),
        (QUEUE, "uart::QUEUE"),
        (RX, "uart::DRIVER.rx"),
        (TX, "uart::DRIVER.tx"),
        (FRAMES, "uart::FRAMES"),
        (ObjectId(999), "uart::NEVER_TRACED"),
    ];
    Arc::new(SymbolTable {
        build_id: Some(BUILD),
        objects: objects.map(|(id, name)| (id.0, name.into())).into(),
        interrupts: [(UART.0, "UART0".into())].into(),
        sites: ((1..SITES).map(|line| (line, SourceLine::new("src/uart.rs", line)))).collect(),
        labels: [(1, "volts".into())].into(),
        bits: [(APP.0, [(0, "FRAME_READY".into())].into())].into(),
        ..SymbolTable::default()
    })
}

#[derive(Default)]
struct Core {
    ticks: Cell<u64>,
    exception: Cell<u32>,
    thread: Cell<ObjectId>,
}

impl Source for &Core {
    fn counter(self) -> u32 {
        self.ticks.get() as u32
    }

    fn time(self, _: u32) -> u64 {
        self.ticks.get()
    }

    fn exception(self) -> u32 {
        self.exception.get()
    }

    fn thread(self) -> ObjectId {
        self.thread.get()
    }

    fn opened(self) {}
}

struct Memory {
    words: [AtomicU32; RING_WORDS],
    write: AtomicU32,
    read: AtomicU32,
    spill: Spill<[AtomicU32; 128]>,
}

pub struct Script {
    core: Core,
    recorder: Recorder<'static>,
    memory: &'static Memory,
    sent: Vec<u8>,
    /// The reader leaves the ring alone.
    pub stalled: bool,
}

impl Script {
    /// Boot 0 of [`BUILD`]: `FRAMES` is bound to bit 0 of `APP`, which waits for it. Idle runs.
    pub fn new() -> Self {
        Self::booting(BUILD, 0, Classes::ALL)
    }

    pub fn booting(build_id: u32, boot: u16, classes: Classes) -> Self {
        let memory: &Memory = Box::leak(Box::new(Memory {
            words: [const { AtomicU32::new(0) }; _],
            write: AtomicU32::new(0),
            read: AtomicU32::new(0),
            spill: Spill::new(),
        }));
        let identity = Identity {
            build_id,
            hz: 1_000_000,
            boot,
            simulated: false,
        };
        let recorder = Recorder::new();
        recorder.start(&Core::default(), identity, &memory.spill);
        let ring = Ring::new(&memory.words, &memory.write, &memory.read);
        recorder.attach(0, ring.unwrap());
        recorder.set_classes(classes);
        let mut script = Self {
            core: Core::default(),
            recorder,
            memory,
            sent: Vec::new(),
            stalled: true,
        };
        script.start_threads();
        script.stalled = false;
        script
    }

    fn start_threads(&mut self) {
        let threads = [
            (IDLE, ThreadRole::Idle, 0),
            (APP, ThreadRole::Application, 1),
            (QUEUE, ThreadRole::Queue, 2),
        ];
        for (thread, role, priority) in threads {
            self.after(0).event(Event::ThreadStart {
                thread,
                role,
                priority,
                stack_size: 1024,
                site: SiteId(1),
            });
        }
        self.switch(QUEUE).event(Event::QueueIdle { next: APP });
        self.event(Event::Bind {
            object: FRAMES,
            thread: APP,
            bit: 0,
            level: units(0),
            ready: false,
            site: SiteId(2),
        });
        self.wait();
    }

    pub fn after(&mut self, micros: u64) -> &mut Self {
        self.core.ticks.update(|ticks| ticks + micros);
        self
    }

    /// Sets the clock, which may be set back.
    pub fn at(&mut self, micros: u64) -> &mut Self {
        self.core.ticks.set(micros);
        self
    }

    pub fn event(&mut self, event: Event) -> &mut Self {
        if let Event::IsrEnter { exception } = event {
            self.core.exception.set(exception.0);
        }
        self.recorder.record(&self.core, self.counter(), event);
        match event {
            Event::IsrExit { resumed } => self.core.exception.set(resumed.0),
            Event::Switch { thread } => self.core.thread.set(thread),
            Event::QueueIdle { next }
            | Event::WorkEndIdle { next }
            | Event::NotifyBlock { next, .. } => self.core.thread.set(next),
            _ => {}
        }
        self.drain()
    }

    /// Raises events in a handler whose entry and exit are not traced.
    pub fn in_exception(&mut self, number: u32, raise: impl FnOnce(&mut Self)) -> &mut Self {
        let beneath = self.core.exception.replace(number);
        raise(self);
        self.core.exception.set(beneath);
        self
    }

    pub fn state(&mut self, state: State) -> &mut Self {
        assert!(self.recorder.restate(&self.core, self.counter(), state));
        self.drain()
    }

    pub fn switch(&mut self, thread: ObjectId) -> &mut Self {
        self.event(Event::Switch { thread })
    }

    /// `APP` waits for bits 0 and 1 at line 30.
    pub fn wait(&mut self) -> &mut Self {
        self.event(Event::NotifyBlock {
            next: IDLE,
            mask: BitMask(3),
            site: SiteId(30),
            mode: WaitMode::AnyClear,
        })
    }

    pub fn set(&mut self, bits: u32, line: u32, outcome: SetOutcome) -> &mut Self {
        self.event(Event::NotifySet {
            target: APP,
            bits: BitMask(bits),
            site: SiteId(line),
            outcome,
        })
    }

    pub fn submit(&mut self, item: ObjectId, result: SubmitResult) -> &mut Self {
        self.event(Event::WorkSubmit {
            item,
            queue: QUEUE,
            site: SiteId(10),
            result,
        })
    }

    pub fn start(&mut self, item: ObjectId, latency: u64) -> &mut Self {
        self.event(Event::WorkStart {
            item,
            queue: QUEUE,
            latency: Ticks(latency),
        })
    }

    pub fn value(&mut self, value: i32) -> &mut Self {
        let label = LabelId(1);
        self.event(Event::Value { label, value })
    }

    /// `UART` runs for 2 us and submits `RX` half way; `latency` after that, its handler starts.
    pub fn begin_frame(&mut self, latency: u64) -> &mut Self {
        self.event(Event::IsrEnter { exception: UART });
        self.after(1).submit(RX, SubmitResult::Queued);
        let resumed = ObjectId::NONE;
        self.after(1).event(Event::IsrExit { resumed });
        self.switch(QUEUE).after(latency - 1).start(RX, latency)
    }

    /// The handler gives `FRAMES` at line 20 and takes 20 us. `APP` takes the unit, and waits 5 us later.
    pub fn end_frame(&mut self) -> &mut Self {
        self.after(10).event(Event::Put {
            object: FRAMES,
            level: units(1),
            site: SiteId(20),
        });
        self.event(Event::BindSignal {
            object: FRAMES,
            thread: APP,
            bit: 0,
            outcome: SetOutcome::Woke,
        });
        self.after(10).event(Event::WorkEndIdle { next: APP });
        self.event(Event::Get {
            object: FRAMES,
            level: units(0),
            site: SiteId(31),
        });
        self.after(5).wait()
    }

    /// Ten events, after 100 us of idling.
    pub fn frame(&mut self, latency: u64) -> &mut Self {
        self.after(100).begin_frame(latency).end_frame()
    }

    pub fn set_classes(&mut self, classes: Classes) -> &mut Self {
        self.recorder.set_classes(classes);
        self
    }

    /// The events raised so far.
    pub fn count(&self) -> u64 {
        self.recorder.count()
    }

    pub fn seal(&mut self) -> &mut Self {
        self.recorder.seal(self.counter());
        self.drain()
    }

    /// What has been read from the ring since the last call.
    pub fn bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.drain().sent)
    }

    pub fn input(&mut self) -> Input {
        Input::Trace(self.bytes())
    }

    fn counter(&self) -> u32 {
        self.core.ticks.get() as u32
    }

    fn drain(&mut self) -> &mut Self {
        let Memory {
            words, write, read, ..
        } = self.memory;
        while !self.stalled && read.load(Relaxed) != write.load(Relaxed) {
            let index = read.load(Relaxed) as usize / 4;
            self.sent.extend(words[index].load(Relaxed).to_le_bytes());
            read.store(((index + 1) % RING_WORDS * 4) as u32, Relaxed);
        }
        self
    }
}

fn units(value: u32) -> Level {
    let of = ObjectType::Semaphore;
    Level { of, value }
}

/// A boot, then `count` frames with latencies of 10, 11 and so on. Each is a stretch of its own.
pub fn frames(count: u64) -> Vec<Vec<u8>> {
    let mut script = Script::new();
    let boot = script.seal().bytes();
    let frames = (0..count).map(|index| script.frame(10 + index).seal().bytes());
    [boot].into_iter().chain(frames).collect()
}
