//! Broken lists, broken dumps, the wrong ELF, and nothing to connect to.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use emb_board::Firmware;
use emb_debugger_plugin::dump::Dump;
use emb_debugger_plugin::listing::{Typist, run_typed};
use emb_trace_format::descriptor::{Entry, Pointer};

use crate::rig::*;

fn field(rig: &Rig, base: u32, entry: Entry) -> u32 {
    rig.elf.layout().field_address(base.into(), entry).unwrap() as u32
}

#[test]
fn a_broken_list_shows_what_is_readable_and_where_it_broke() {
    let rig = Rig::halted();
    let opener = rig.address("stalled::OPENER");
    let link = field(&rig, opener, Entry::WorkNext);
    let damage = [
        (opener, "loops back"),
        (0, "cut by a null pointer"),
        (0xdead_bee0, "wild pointer to 0xdeadbee0"),
        (0x4000_4000, "wild pointer to 0x40004000"),
        (opener + 1, "wild pointer"),
        (rig.address("stalled::ORPHAN"), "does not belong"),
        (rig.address("stalled::STACKS"), "does not belong"),
        (
            rig.board
                .read_word(field(
                    &rig,
                    rig.address("stalled::STUCK"),
                    Entry::QueueItems,
                ))
                .unwrap(),
            "the kernel counts 4",
        ),
    ];
    for (pointer, fault) in damage {
        rig.board.write(link, &pointer.to_le_bytes()).unwrap();
        let work = rig.stub().json(&["work"]);
        assert_eq!(pending(&work, "stalled::STUCK"), rig.submitted()[..3]);
        assert_eq!(work["consistent"], false);
        holds(
            &rig.stub().run(&["work"]).errors,
            &[
                "stalled::STUCK's list of pending items is broken after stalled::OPENER",
                fault,
            ],
        );
    }
    let waiter = rig.address("stalled::WAITER");
    rig.board
        .write(
            field(&rig, waiter, Entry::ThreadNextStarted),
            &waiter.to_le_bytes(),
        )
        .unwrap();
    holds(
        &rig.stub().run(&["threads"]).errors,
        &[
            "list of threads is broken after stalled::WAITER",
            "loops back",
        ],
    );
}

#[test]
fn no_overwritten_ram_makes_a_listing_panic_or_hang() {
    let rig = Rig::halted();
    let ram = rig.elf.ram()[0].start as u32;
    let used = rig
        .elf
        .statics()
        .map(|(_, extent)| extent.end)
        .max()
        .unwrap() as u32
        - ram;
    let (sound, file) = (
        rig.board.read(ram, used as usize).unwrap(),
        rig.file("ram.bin"),
    );
    let variables = (rig.elf.layout().pointer(Pointer::DataEnd) as u32 - ram) as usize / 4;
    let cases = if std::env::var_os("EMB_LONG").is_some() {
        20_000
    } else {
        60
    };
    let mut doubted = 0;
    for seed in 0..cases {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sound.clone());
        let words = bytes.as_chunks_mut::<4>().0;
        for _ in 0..random.usize(1..200) {
            let reach = if random.bool() {
                variables
            } else {
                words.len()
            };
            words[random.usize(..reach)] = match random.u8(..4) {
                0 => random.u32(..).to_le_bytes(),
                1 => [[0; 4], [0xff; 4]][random.usize(..2)],
                2 => (ram + 8 * random.u32(..variables as u32 / 2)).to_le_bytes(),
                _ => words[random.usize(..variables)],
            };
        }
        std::fs::write(&file, bytes).unwrap();
        let mut dump = Dump::open(file.as_ref(), &rig.elf, None).unwrap();
        for listing in [
            "work",
            "work OPENER",
            "bits",
            "threads -b",
            "timers",
            "objects",
            "trace",
            "crash",
        ] {
            let words: Vec<_> = listing.split(' ').map(String::from).collect();
            let said = run_typed(&words, Typist::Owner, &rig.elf, &mut dump);
            doubted +=
                u64::from(listing == "work" && said.is_ok_and(|text| text.contains("is broken")));
        }
    }
    assert!(
        doubted > cases / 10,
        "the damage reached a list only {doubted} times"
    );
}

#[test]
fn a_bad_dump_is_refused_with_its_cause() {
    let rig = Rig::halted();
    let path = rig.file("unit.embd");
    rig.stub().text(&["dump", "-o", &path]);
    let whole = std::fs::read(&path).unwrap();
    let list = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        rig.via(&["--dump", &path]).run(&["work"])
    };
    let header = 20 + u32::from_le_bytes(whole[12..16].try_into().unwrap()) as usize;
    list(&[]).refuses(&["is empty"]);
    list(&whole[..5]).refuses(&["cut short"]);
    list(&whole[..header - 1]).refuses(&["cut short"]);
    list(&whole[..header + 8]).refuses(&["cut short", &format!("of {} bytes", whole.len())]);
    let nearly = list(&whole[..whole.len() - 8]);
    holds(&nearly.errors, &["cut short"]);
    holds(&nearly.success(), &["stalled::OPENER"]);

    let changed =
        |offset: usize, byte: u8| [&whole[..offset], &[byte], &whole[offset + 1..]].concat();
    list(&changed(8, 7)).refuses(&["version 7", "version 1"]);
    list(&changed(header + 100, !whole[header + 100])).refuses(&["damaged"]);
    let digit = whole
        .windows(5)
        .position(|text| text == b"\"pc\":")
        .unwrap()
        + 6;
    list(&changed(digit, whole[digit] ^ 1)).refuses(&["damaged"]);
    list(b":020000042000DA\r\n:00000001FF\r\n").refuses(&["is text", "objcopy"]);
    list(&std::fs::read(rig.elf_path()).unwrap()).refuses(&["is an ELF"]);
    list(&[0xff; 0x8000]).refuses(&["no valid kernel state", "--ram-address"]);
    list(&rig.board.read(rig.elf.ram()[0].start as u32, 64).unwrap()).refuses(&["all of RAM"]);
}

#[test]
fn a_kernel_that_has_not_booted_is_said_to_be_so() {
    let rig = Rig::with(&stalled(), |qemu| qemu.paused());
    rig.stub()
        .run(&["work"])
        .refuses(&["has not started", "let the firmware run"]);
    let server = rig.stub().serve();
    holds(
        &rig.gdb(&server.address, &["info threads", "disconnect"])
            .output,
        &["\"core\" (the kernel has not started)"],
    );
    drop(server);
    // What RAM holds at power-on.
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = std::iter::repeat_with(|| random.u8(1..))
        .take(0x4000)
        .collect();
    rig.board
        .write(rig.elf.ram()[0].start as u32, &noise)
        .unwrap();
    rig.stub()
        .run(&["work"])
        .refuses(&["no valid kernel state"]);
}

#[test]
fn the_wrong_elf_names_both_builds_and_lists_nothing() {
    use emb_decoder::symbols::Symbols;
    let rig = Rig::halted();
    let other = emb_decoder::elf::Elf::open(Firmware::new("crowded").build().unwrap().elf).unwrap();
    let ids = [&other, &rig.elf].map(|elf| format!("{:08x}", elf.build_id().unwrap()));
    let dump = rig.file("unit.embd");
    rig.stub().text(&["dump", "-o", &dump]);
    for mut via in [rig.stub(), rig.via(&["--dump", &dump])] {
        via.elf = other.path().to_str().unwrap();
        via.run(&["work"])
            .refuses(&[&ids[0], &ids[1], "pass the ELF"]);
    }
}

#[test]
fn with_nothing_to_read_the_cause_and_the_next_step_are_given() {
    let rig = Rig::with(&stalled(), |qemu| qemu.paused());
    let absent = rig.file("absent");
    rig.via(&[])
        .run(&["work"])
        .refuses(&["no target", "--chip", "--gdb", "--dump"]);
    rig.via(&["--dump", &absent])
        .run(&["work"])
        .refuses(&["cannot read", "check the path"]);
    rig.via(&["--chip", "nRF52804x"])
        .run(&["work"])
        .refuses(&["nRF52804x"]);
    let selector = format!("20b7:9db1:unix:{absent}");
    rig.via(&["--chip", "Cortex-M3", "--probe", &selector])
        .run(&["work"])
        .refuses(&["probe"]);

    let with_elf = |elf: &str| Said::by(patient(EMBDBG).args(["work", elf, "--dump", &absent]));
    with_elf(&absent).refuses(&["cannot read", "check the path"]);
    with_elf(EMBDBG).refuses(&["not linked Cortex-M firmware", "pass the file"]);
    let mut foreign = std::fs::read(rig.elf_path()).unwrap();
    for start in 0..foreign.len() {
        if foreign[start..].starts_with(b"EMB_DESCRIPTOR") {
            foreign[start] = b'X';
        }
    }
    std::fs::write(rig.file("foreign.elf"), foreign).unwrap();
    with_elf(&rig.file("foreign.elf")).refuses(&["has no EMB_DESCRIPTOR", "pass firmware"]);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        listener
            .accept()
            .unwrap()
            .0
            .write_all(b"Open On-Chip Debugger\r\n> ")
    });
    rig.via(&["--gdb", &address])
        .run(&["work"])
        .refuses(&["GDB connection", "check"]);
    rig.via(&["--gdb", "3333"])
        .run(&["work"])
        .refuses(&["cannot reach", "HOST:PORT"]);
}
