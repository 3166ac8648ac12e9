//! Flashing and resetting. probe-rs's own nRF51 algorithm runs on QEMU's micro:bit.

use emb_board::{
    Activity, Board, Firmware, Image, Machine, Order, Puppet, Qemu, Timing, VirtualProbe,
};

use super::rig::{Watch, embtop, on_probe};

const PAGE: u32 = 1024;
const NVMC_CONFIG: u32 = 0x4001_E504;
const NVMC_ERASE_PAGE: u32 = 0x4001_E508;

pub fn guest() -> Firmware {
    Firmware::new("guest")
        .features(&["guest"])
        .machine(Machine::Microbit)
}

fn blank_board() -> (Board, VirtualProbe) {
    let board = Qemu::blank(Machine::Microbit)
        .timing(Timing::Free)
        .start()
        .unwrap();
    let probe = board.probe().unwrap();
    (board, probe)
}

/// Programs one page through the flash controller, as a factory would.
fn program(board: &Board, page: u32, bytes: &[u8]) {
    for (register, value) in [(NVMC_CONFIG, 2), (NVMC_ERASE_PAGE, page), (NVMC_CONFIG, 1)] {
        board.write(register, &u32::to_le_bytes(value)).unwrap();
    }
    board.write(page, bytes).unwrap();
    board.write(NVMC_CONFIG, &[0; 4]).unwrap();
}

fn flash(image: &Image, board: &Board, probe: &VirtualProbe) -> Watch {
    let mut command = embtop();
    command.arg(&image.elf).args([
        "--flash",
        "--chip",
        board.chip(),
        "--probe",
        &probe.selector(),
    ]);
    Watch::start(&mut command)
}

/// The firmware has a control block and a timestamp of its own, and its rings in uninitialised RAM.
#[test]
fn a_blank_chip_is_flashed_and_its_own_rtt_block_joined() {
    let image = guest().build().unwrap();
    let (board, probe) = blank_board();
    // The second time, RAM holds all of the first run.
    for _ in 0..2 {
        let mut watch = flash(&image, &board, &probe);
        watch.until("the run", |seen| {
            seen.steps().len() == 3 && seen.story.logs.len() == 3
        });
        let seen = watch.quit();
        seen.assert_whole(&[3]);
        assert_eq!(seen.health().before_attach, 0);
    }
    let terminal = image.address_of("_SEGGER_RTT").unwrap() + 24;
    let [write, read] = [12, 16].map(|offset| board.read_word(terminal + offset).unwrap());
    assert_eq!(
        (write, read),
        (21, 0),
        "the application's channel is left unread"
    );
}

#[test]
fn a_bootloader_and_settings_survive_flashing() {
    // It shares its first page with the bootloader's settings.
    const START: u32 = 16 * PAGE + 256;
    let image = guest()
        .env("FLASH_START", &START.to_string())
        .build()
        .unwrap();
    let (board, probe) = blank_board();
    let stays_in_a_loop = [0x2000_4000, 0x9, 0xE7FD_BF30].map(u32::to_le_bytes);
    let kept = [
        (0, stays_in_a_loop.as_flattened()),
        (15 * PAGE, &[0xB0; PAGE as usize]),
        (16 * PAGE, &[0x5E; 256]),
        (255 * PAGE, &[0xCA; 64]),
    ];
    for (page, bytes) in kept {
        program(&board, page, bytes);
    }

    let mut watch = flash(&image, &board, &probe);
    watch.until_it_says("may be in a bootloader");
    let reset_vector = board.read_word(START + 4).unwrap();
    assert_eq!(reset_vector, image.address_of("Reset").unwrap() | 1);
    for (page, bytes) in kept {
        assert_eq!(
            board.read(page, bytes.len()).unwrap(),
            bytes,
            "at {page:#x}"
        );
    }
}

#[test]
fn a_reset_shows_the_firmware_from_its_first_event() {
    for option in ["--reset", "--connect-under-reset"] {
        let puppet = Puppet::start().unwrap();
        puppet.order(Order::Steps(9)).unwrap();
        let mut watch = Watch::start(on_probe(&puppet).arg(option));
        watch.until("the new boot", |seen| seen.steps().len() == 3);
        watch.quit().assert_whole(&[3]);
        assert!(puppet.probe.log().activity.contains(&Activity::Reset));
        puppet
            .order(Order::Steps(1))
            .expect("the core is left running");
    }
}
