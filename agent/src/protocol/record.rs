//! What the host remembers of the last attempt that meant to freeze.

/// It outlasts both processes, and a reboot voids it. The next attempt replaces it once no thaw is owed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// The VolumeFreeze's UID.
    pub uid: String,
    pub guard: Guard,
    /// One for each volume of the request.
    pub marks: Vec<Mark>,
}

/// The watchdog's answer. Only the watchdog changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    Asked,
    /// It has opened every mount itself.
    Watching,
    /// It could not, or it has begun to thaw.
    Withdrawn,
}

/// Whether we owe a file system a thaw. Nothing is thawed without a mark, which spares a user's own freeze.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    Clear,
    /// `FIFREEZE` may be about to start, be draining writers, or have returned. After a crash nobody
    /// can tell whether it met a user's freeze, and a thaw too many is the lesser harm.
    Freezing,
    Frozen,
}

impl Record {
    pub fn new(uid: &str, volumes: usize) -> Self {
        Self {
            uid: uid.to_owned(),
            guard: Guard::Asked,
            marks: vec![Mark::Clear; volumes],
        }
    }

    /// The volumes that may be frozen by us.
    pub fn owed(&self) -> impl Iterator<Item = usize> {
        (0..self.marks.len()).filter(|&volume| self.marks[volume] != Mark::Clear)
    }
}
