//! The emb trace format.
#![no_std]
