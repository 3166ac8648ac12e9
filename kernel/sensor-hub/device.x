/* cortex-m-rt includes this. Every interrupt in src/board.rs has a handler, so none needs a default. */
