//! The next release, with its variables elsewhere. It uploads what build A left.
#![no_std]
#![no_main]

use emb_field_firmware::{HZ, argument, exit, upload_crash};

emb::systick!(HZ);
emb::fault_handlers!(|| exit(101));

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::crash::describe_boot(2, 0);
    if argument("reset") {
        emb::crash::recover().unwrap();
    }
    emb::rtt::init!(trace: 512, log: off);
    upload_crash();
    exit(1)
}
