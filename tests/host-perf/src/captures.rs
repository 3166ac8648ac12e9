//! What the kernel produces for embtrace to read.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use emb::prelude::*;
use emb::sim::{Interrupt, Named, Sim, busy_for_counts};
use emb_board::{Firmware, PATIENCE, Qemu};
use emb_decoder::capture::{Reader, Writer};
use emb_demo::Demo;
use object::{Object, ObjectSection};

/// Simulating takes far longer than decoding, so a longer capture repeats one boot of this length.
const BOOT_EVENTS: u64 = 5_000_000;
const LARGE_ELF_BYTES: usize = 50_000_000;

#[derive(Clone, Copy)]
pub enum Workload {
    /// The `uart` scenario.
    Demo,
    /// 64 threads, 16 of them queues, and 1,000 items, all chosen at random.
    Large,
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Self::Demo => "demo",
            Self::Large => "large",
        }
    }

    /// A recording from the sim port with at least `events`, and how many it has.
    pub fn capture(self, directory: &Path, events: u64) -> Result<(PathBuf, u64)> {
        let path = directory.join(format!("{}-{events}.embt", self.name()));
        if !path.exists() {
            let mut demo = Demo::new(match self {
                Self::Demo => emb_scenarios::ALL[0].boot(),
                Self::Large => boot_large(),
            });
            let draft = path.with_extension("draft");
            let mut writer = Writer::create(&draft, demo.symbols(), true)?;
            let mut raised = 0;
            while raised < events.min(BOOT_EVENTS) {
                for _ in 0..20 {
                    let inputs = demo.run_for(50.millis());
                    inputs.iter().try_for_each(|input| writer.write(input))?;
                }
                raised = demo.snapshot()?.recorder.context("no trace")?.count;
            }
            (demo.flush().iter()).try_for_each(|input| writer.write(input))?;
            let boot = fs::read(&draft)?;
            let mut file = writer.into_inner();
            for _ in 1..events.div_ceil(BOOT_EVENTS) {
                file.write_all(&boot)?;
            }
            fs::rename(draft, &path)?;
        }
        let session = Reader::open(&path, None)?.read_all(&mut ())?;
        Ok((path, session.model().health().events))
    }
}

static THREADS: [Thread; 48] = [const { Thread::new(Priority::new(1)) }; _];
static QUEUES: [WorkQueue; 16] = [const { WorkQueue::new(Priority::new(4)) }; _];
static STACKS: [Stack<512>; 64] = [const { Stack::new() }; _];
static UNITS: [Semaphore; 48] = [const { Semaphore::new(0) }; _];
static ITEMS: [Work; 1000] = [const { Work::new(handle) }; _];
static INTERRUPTS: [Interrupt; 4] = [line::<0>(), line::<1>(), line::<2>(), line::<3>()];
emb::bits! { UNIT = 0, COMMAND = 1 }

const fn line<const NUMBER: usize>() -> Interrupt {
    Interrupt::new(NUMBER as u8, NUMBER as u8, || {
        busy_for_counts(fastrand::u64(20..100));
        for _ in 0..fastrand::u8(1..4) {
            let item = fastrand::usize(..ITEMS.len());
            let _ = QUEUES[item % QUEUES.len()].submit(&ITEMS[item]);
        }
        INTERRUPTS[NUMBER].pend_after(Duration::from_micros(fastrand::u64(50..1000)));
    })
}

fn handle(_: &Context) {
    busy_for_counts(fastrand::u64(50..700));
    let thread = fastrand::usize(..THREADS.len());
    let _ = match fastrand::u8(..4) {
        0 => UNITS[thread].give(),
        1 => THREADS[thread].notify(COMMAND),
        _ => Ok(()),
    };
}

fn consume(cx: &Context) {
    let own = THREADS
        .iter()
        .position(|thread| std::ptr::eq(thread, cx.thread()));
    let units = &UNITS[own.expect("only these threads run this")];
    units.bind(cx.thread(), UNIT).unwrap();
    loop {
        while units.try_take().is_ok() {}
        busy_for_counts(fastrand::u64(50..500));
        cx.wait_any(UNIT | COMMAND, Forever).unwrap();
    }
}

fn boot_large() -> Sim {
    fn name<T>(sim: &Sim, name: &str, all: &'static [T]) {
        for (index, it) in all.iter().enumerate() {
            (sim.names()).add(Named::of(it), format!("large::{name}[{index}]"));
        }
    }
    let sim = Sim::new();
    fastrand::seed(1);
    name(&sim, "THREADS", &THREADS);
    name(&sim, "QUEUES", &QUEUES);
    name(&sim, "UNITS", &UNITS);
    name(&sim, "ITEMS", &ITEMS);
    name(&sim, "INTERRUPTS", &INTERRUPTS);
    emb::names!(sim, UNIT, COMMAND);
    for (thread, stack) in THREADS.iter().zip(&STACKS) {
        thread.start(stack, consume).unwrap();
        (thread.set_priority(Priority::new(fastrand::u8(1..8)))).unwrap();
    }
    for (queue, stack) in QUEUES.iter().zip(&STACKS[THREADS.len()..]) {
        queue.start(stack).unwrap();
    }
    INTERRUPTS
        .iter()
        .for_each(|line| line.pend_after(1.millis()));
    sim
}

/// A short raw trace from QEMU, and its ELF with the compilation units repeated up to 50 MB.
pub fn with_large_elf(directory: &Path) -> Result<(PathBuf, PathBuf)> {
    let paths = (directory.join("witness.raw"), directory.join("witness.elf"));
    if paths.1.exists() {
        return Ok(paths);
    }
    let image = Firmware::new("witness").build()?;
    fs::write(&paths.0, Qemu::new(&image).run(PATIENCE)?.file("trace")?)?;
    let bytes = fs::read(&image.elf)?;
    let file = object::read::elf::ElfFile32::<object::LittleEndian>::parse(&*bytes)?;
    let section = (file.section_by_name(".debug_info")).context("no debug information")?;
    let units = (section.data()?).repeat(LARGE_ELF_BYTES.div_ceil(section.size() as usize));

    let mut header = *section.elf_section_header();
    header.sh_offset.set(file.endian(), bytes.len() as u32);
    header.sh_size.set(file.endian(), units.len() as u32);
    let header = object::bytes_of(&header);
    let at =
        file.elf_header().e_shoff.get(file.endian()) as usize + section.index().0 * header.len();
    let mut large = [&bytes[..], &units].concat();
    large[at..][..header.len()].copy_from_slice(header);
    fs::write(&paths.1, large)?;
    Ok(paths)
}
