//! The host's side of the `puppet` firmware, which raises events only when it is told to.

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};

use crate::{Board, Firmware, Image, Qemu, Timing, VirtualProbe, wait_for};

const INTERRUPT_SET_PENDING: u32 = 0xE000_E200;
const GPIO_LINE: u32 = 24;

/// What the firmware can be told to do. A step is a work item that records its own number.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// This many steps at once, each followed by a log message.
    Steps(u32),
    /// A step every 20 ms, until the next order.
    Tick,
    /// Steps as fast as it can, until the next order.
    Flood,
    /// Submit `BLOCKER`, which waits for `GATE`, and behind it `FIRST` and `SECOND`.
    Stick,
    /// Give `GATE`.
    Unstick,
    /// From now on, drain the trace to the UART.
    UseUart,
    /// Nothing, which ends ticking or flooding.
    Rest,
}

/// The firmware on mps2-an385, in the host's time, with a probe attached.
pub struct Puppet {
    /// The probe.
    pub probe: VirtualProbe,
    /// The board.
    pub board: Board,
    /// What it runs.
    pub image: Image,
    order: u32,
    steps: u32,
}

impl Puppet {
    /// The steps that it takes by itself in each boot.
    pub const STEPS_AT_BOOT: u32 = 3;

    /// Starts it with a trace ring of 8 KiB.
    pub fn start() -> Result<Self> {
        Self::start_with(Firmware::new("puppet"), |qemu| qemu)
    }

    /// Starts `firmware`, a build of `puppet`, and waits for its first steps.
    pub fn start_with(firmware: Firmware, configure: impl FnOnce(Qemu) -> Qemu) -> Result<Self> {
        let image = firmware.build()?;
        let board = configure(Qemu::new(&image).timing(Timing::Free)).start()?;
        let puppet = Self {
            probe: board.probe()?,
            order: image.address_of("PUPPET_ORDER")?,
            steps: image.address_of("PUPPET_STEPS")?,
            board,
            image,
        };
        wait_for("the firmware to start", || {
            Ok((puppet.steps()? == Self::STEPS_AT_BOOT).then_some(()))
        })?;
        Ok(puppet)
    }

    /// Returns once the order is carried out, or for a lasting one, begun.
    pub fn order(&self, order: Order) -> Result<()> {
        let word: u32 = match order {
            Order::Steps(count) => count,
            Order::Tick => 1 << 24,
            Order::Flood => 2 << 24,
            Order::Stick => 3 << 24,
            Order::Unstick => 4 << 24,
            Order::UseUart => 5 << 24,
            Order::Rest => 6 << 24,
        };
        let is_ready = || Ok((self.board.read_word(self.order)? == 0).then_some(()));
        wait_for("the firmware to be ready", is_ready)?;
        self.board.write(self.order, &word.to_le_bytes())?;
        (self.board).write(INTERRUPT_SET_PENDING, &(1u32 << GPIO_LINE).to_le_bytes())?;
        wait_for("the firmware to obey", is_ready)
    }

    /// The steps taken in this boot, by the firmware's own count.
    pub fn steps(&self) -> Result<u32> {
        self.board.read_word(self.steps)
    }
}

impl Image {
    /// The address of a symbol whose name is not mangled.
    pub fn address_of(&self, name: &str) -> Result<u32> {
        let bytes = std::fs::read(&self.elf)?;
        let file = object::File::parse(&*bytes)?;
        let symbol = file.symbol_by_name(name);
        Ok(symbol
            .with_context(|| format!("no symbol {name}"))?
            .address() as u32)
    }
}
