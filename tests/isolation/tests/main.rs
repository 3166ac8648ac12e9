//! The isolated profile on mps2-an505, with the MPU on.
