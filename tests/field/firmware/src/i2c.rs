//! An interrupt-driven I2C master. The board has only two pins for it, so TIMER0's handler plays
//! the controller: it shifts a byte in the time that 100 kHz would take, and wakes the future.

use core::cell::RefCell;
use core::future::poll_fn;
use core::task::{Poll, Waker};

use critical_section::Mutex;
use embedded_hal_async::i2c::{ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};

use crate::{HZ, Register, interrupt};

const SET: Register = Register(0x4002_a000);
const CLEAR: Register = Register(0x4002_a004);
const SCL: u32 = 1;
const SDA: u32 = 2;

/// A byte and its acknowledge bit, in which a one leaves the line to the other side.
enum Transfer {
    Wanted { bits: u32, waker: Option<Waker> },
    Done { bits: u32 },
}

static TRANSFER: Mutex<RefCell<Transfer>> = Mutex::new(RefCell::new(Transfer::Done { bits: 0 }));

/// The body of TIMER0's handler.
pub fn on_interrupt() {
    interrupt::TIMER0.acknowledge();
    critical_section::with(|token| {
        let mut transfer = TRANSFER.borrow_ref_mut(token);
        if let Transfer::Wanted { bits, waker } = &mut *transfer {
            let (sent, waker) = (*bits, waker.take());
            let bits = (0..9)
                .rev()
                .fold(0, |seen, bit| seen << 1 | clock(sent >> bit & 1));
            *transfer = Transfer::Done { bits };
            waker.into_iter().for_each(Waker::wake);
        }
    });
}

fn clock(bit: u32) -> u32 {
    [CLEAR, SET][bit as usize].write(SDA);
    SET.write(SCL);
    let seen = u32::from(SET.read() & SDA != 0);
    CLEAR.write(SCL);
    seen
}

async fn shift(bits: u32) -> u32 {
    critical_section::with(|token| TRANSFER.replace(token, Transfer::Wanted { bits, waker: None }));
    interrupt::TIMER0.fire_after(9 * HZ / 100_000);
    poll_fn(|task| {
        critical_section::with(|token| match &mut *TRANSFER.borrow_ref_mut(token) {
            Transfer::Done { bits } => Poll::Ready(*bits),
            Transfer::Wanted { waker, .. } => {
                *waker = Some(task.waker().clone());
                Poll::Pending
            }
        })
    })
    .await
}

async fn send(byte: u8) -> Result<(), ErrorKind> {
    match shift(u32::from(byte) << 1 | 1).await & 1 {
        0 => Ok(()),
        _ => Err(ErrorKind::NoAcknowledge(NoAcknowledgeSource::Unknown)),
    }
}

async fn operate(address: u8, operation: &mut Operation<'_>) -> Result<(), ErrorKind> {
    for (register, line) in [(SET, SDA), (SET, SCL), (CLEAR, SDA), (CLEAR, SCL)] {
        register.write(line);
    }
    match operation {
        Operation::Write(bytes) => {
            send(address << 1).await?;
            for &byte in *bytes {
                send(byte).await?;
            }
        }
        Operation::Read(bytes) => {
            send(address << 1 | 1).await?;
            let last = bytes.len() - 1;
            for (index, byte) in bytes.iter_mut().enumerate() {
                *byte = (shift(0x1fe | u32::from(index == last)).await >> 1) as u8;
            }
        }
    }
    Ok(())
}

/// The bus. Every operation of a transaction gets a start of its own.
pub struct Bus;

impl ErrorType for Bus {
    type Error = ErrorKind;
}

impl I2c for Bus {
    async fn transaction(
        &mut self,
        address: u8,
        operations: &mut [Operation<'_>],
    ) -> Result<(), ErrorKind> {
        let mut result = Ok(());
        for operation in operations {
            if result.is_ok() {
                result = operate(address, operation).await;
            }
        }
        for (register, line) in [(CLEAR, SDA), (SET, SCL), (SET, SDA)] {
            register.write(line);
        }
        result
    }
}
