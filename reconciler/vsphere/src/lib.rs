//! A small vCenter and CNS client that cannot delete a disk.
