//! `FIFREEZE` and `FITHAW`, which no maintained crate wraps. This is the project's only unsafe code.
#![allow(unsafe_code)]

use std::{ffi::c_int, os::fd::AsFd};

use rustix::{
    io::Result,
    ioctl::{NoArg, Opcode, ioctl, opcode},
};

// As in linux/fs.h.
const FIFREEZE: Opcode = opcode::read_write::<c_int>(b'X', 119);
const FITHAW: Opcode = opcode::read_write::<c_int>(b'X', 120);

/// Blocks the file system's writers and flushes it. Nothing can cancel the call.
pub(super) fn freeze(directory: impl AsFd) -> Result<()> {
    // SAFETY: the kernel handles this opcode itself for every descriptor, and never looks at the
    // argument, whatever size the opcode declares. So it touches no memory of ours.
    unsafe { ioctl(directory, NoArg::<FIFREEZE>::new()) }
}

pub(super) fn thaw(directory: impl AsFd) -> Result<()> {
    // SAFETY: as for `freeze`.
    unsafe { ioctl(directory, NoArg::<FITHAW>::new()) }
}
