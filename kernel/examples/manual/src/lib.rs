//! The manual's other snippets, by page, with stand-ins for what they leave to the reader.
#![no_std]
#![expect(dead_code, reason = "they are compiled, and never run")]

#[rustfmt::skip]
mod kernel {
    use embassy_stm32::interrupt;

    fn read_adc() -> u16 { 0 }
    fn filter(_: u16) {}

    use emb::prelude::*;

    static APP: Thread = Thread::new(Priority::new(3));
    static APP_STACK: Stack<1024> = Stack::new();
    static SAMPLES: MessageQueue<u16, 8> = MessageQueue::new();
    emb::bits! { SAMPLE = 0, BUTTON = 1 }

    #[emb::interrupt]
    fn ADC() {
        _ = SAMPLES.try_send(read_adc());
    }

    fn app(cx: &Context) {
        SAMPLES.bind(&APP, SAMPLE).unwrap();
        loop {
            while let Ok(sample) = SAMPLES.try_receive() { filter(sample) }
            _ = cx.wait_any(SAMPLE | BUTTON, 100.millis());
        }
    }
}

mod tracing {
    emb::bits! { FRAME_READY = 0, COMMAND = 1 }

    fn measure(millivolts: i32) {
        let _span = emb::span!("filter");
        emb::value!("battery_mv", millivolts);
    }
}

mod integration {
    use emb::prelude::*;

    fn prepare_deep_sleep() {}

    fn idle() -> ! {
        emb::run_with_idle(|deadline| {
            if deadline - Instant::now() > 5.millis() {
                prepare_deep_sleep();
            }
            cortex_m::asm::wfi();
        })
    }
}

mod links {
    trait Uart: Send + 'static {
        fn try_send(&mut self, byte: u8) -> bool;
    }

    fn idle(mut uart: impl Uart) -> ! {
        emb::run_with_idle(move |_| {
            if emb::rtt::drain(|byte| uart.try_send(byte)) {
                cortex_m::asm::wfi();
            }
        })
    }
}

mod faults {
    use emb::prelude::*;
    use emb::watchdog::Watch;

    const VERSION: u32 = 1;
    const HARDWARE_WATCHDOG: u32 = 2;
    static SENSOR: Thread = Thread::new(Priority::new(3));
    static RADIO_ALIVE: Watch = Watch::new(&SENSOR, Duration::from_secs(1));

    fn boot(reset_reason: u32, upload: fn(&[u8]) -> emb::Result) -> emb::Result {
        emb::crash::describe_boot(VERSION, reset_reason);
        if reset_reason == HARDWARE_WATCHDOG {
            let _ = emb::crash::recover();
        }
        emb::rtt::init!();

        if let Some(Ok(())) = emb::crash::last(|record| upload(record.bytes())) {
            emb::crash::clear()?;
        }
        Ok(())
    }

    static SENSOR_ALIVE: Watch = Watch::new(&SENSOR, Duration::from_millis(50));
    static WATCHES: [&Watch; 2] = [&SENSOR_ALIVE, &RADIO_ALIVE];

    fn watch(feed_hardware: fn()) -> emb::Result {
        emb::watchdog::start(&WATCHES, 20.millis(), feed_hardware)?;
        SENSOR_ALIVE.check_in();
        Ok(())
    }
}
