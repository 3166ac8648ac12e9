//! Behind a bootloader that dirties RAM, build B uploads what build A left, and `embdbg` explains it.
//! Build A has panic-probe and flip-link, and its vector table is not at zero.

use emb_board::{Firmware, PATIENCE, Qemu, repository};
use object::LittleEndian;
use object::elf::PT_LOAD;
use object::read::elf::{ElfFile32, ProgramHeader};
use serde_json::Value;

use crate::rig::*;

const WORKSPACE: &str = "tests/field/firmware";

/// What `embdbg` makes of the upload, given only a directory with both builds.
fn explained(case: &str) -> Value {
    let build = |binary| Firmware::new(binary).workspace(WORKSPACE).build().unwrap();
    let [releases, flash] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut qemu =
        Qemu::new(&build("bootloader")).args(["-semihosting-config", &format!("arg={case}")]);
    for binary in ["build-a", "build-b"] {
        let elf = releases.path().join(binary);
        std::fs::copy(build(binary).elf, &elf).unwrap();
        // QEMU refuses two ELFs that share RAM, so it gets only what would be flashed.
        let bytes = std::fs::read(&elf).unwrap();
        let file = ElfFile32::<LittleEndian>::parse(&*bytes).unwrap();
        for segment in file.elf_program_headers() {
            let address = segment.p_paddr(LittleEndian);
            let data = segment.data(LittleEndian, &*bytes).unwrap();
            if segment.p_type(LittleEndian) == PT_LOAD && !data.is_empty() {
                let piece = flash.path().join(address.to_string());
                std::fs::write(&piece, data).unwrap();
                let loader = format!(
                    "loader,force-raw=on,addr={address},file={}",
                    piece.display()
                );
                qemu = qemu.args(["-device", &loader]);
            }
        }
    }
    let outcome = qemu.run(PATIENCE).unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);
    let upload = releases.path().join("upload");
    std::fs::write(&upload, outcome.file("record.bin").unwrap()).unwrap();
    let mut embdbg = patient(EMBDBG);
    embdbg
        .arg("crash")
        .arg(releases.path())
        .arg("--record")
        .arg(&upload);
    let said = Said::by(embdbg.arg("--json")).success();
    println!("{said}");
    serde_json::from_str(&said).unwrap()
}

fn functions(crash: &Value) -> String {
    column(&crash["backtrace"]["frames"], "function").join(" ")
}

fn line_of(text: &str) -> String {
    let file = "src/bin/build-a.rs";
    let source = std::fs::read_to_string(repository().join(WORKSPACE).join(file)).unwrap();
    let index = source.lines().position(|line| line.contains(text));
    format!("{file}:{}", index.unwrap() + 1)
}

#[test]
fn a_defmt_panic_has_its_text_and_line_and_one_too_long_its_line() {
    let crash = explained("defmt");
    assert_eq!(crash["message"], "a frame of 300 bytes, says defmt");
    assert_eq!(crash["site"], line_of("says defmt"));
    let told = format!("(too long for the record) ({})", line_of("[0; 60]"));
    assert_eq!(explained("long-defmt")["last_log"], told);
}

#[test]
fn a_panic_through_panic_probe_is_explained_from_the_upload_alone() {
    let crash = explained("panic");
    assert_eq!(crash["site"], line_of("a frame of {length}"));
    assert_eq!(
        crash["last_log"],
        format!("build A ({})", line_of("\"build A"))
    );
    assert_eq!(
        (&crash["cause"], &crash["message"]),
        (&"panic".into(), &"a frame of 300 bytes".into())
    );
    assert_eq!(
        (&crash["item"], &crash["firmware_version"]),
        (&"build_a::PARSE".into(), &1.into())
    );
    assert_eq!(pending(&crash, "emb::SYSTEM_QUEUE"), ["build_a::UPLOAD"]);
    holds(&functions(&crash), &["build_a::parse", "WorkQueue::serve"]);
    // Interrupts were timed, so the kernel took over the relocated vector table.
    holds(
        &crash["events"].to_string(),
        &["isr_enter", "build_a::POLL", "build_a::PARSE", "fault"],
    );
}

#[test]
fn the_events_before_a_bare_reset_reach_the_next_build() {
    let crash = explained("reset");
    assert_eq!(crash["cause"], "reset");
    holds(
        &crash["events"].to_string(),
        &["build_a::POLL", "last words"],
    );
}

#[test]
fn an_interrupt_stack_that_flip_link_lets_run_off_ram_is_recorded() {
    let crash = explained("deep-interrupt");
    assert_eq!(crash["cause"], "stack_overflow");
    holds(&crash["events"].to_string(), &["TIMER1", "fault"]);
}
