//! What has been read from vCenter. A failed read has a place in the type, so it cannot pass for an absence (S5).

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Fact<T> {
    /// It is costly, and no plan has asked for it yet.
    #[default]
    Unread,
    Known(T),
    /// With the reason.
    Unknown(String),
}

impl<T> Fact<T> {
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(fact) => Some(fact),
            Self::Unread | Self::Unknown(_) => None,
        }
    }
}

impl<T> From<volwarden_vsphere::Result<T>> for Fact<T> {
    fn from(read: volwarden_vsphere::Result<T>) -> Self {
        read.map_or_else(|error| Self::Unknown(error.summary()), Self::Known)
    }
}
