//! A sandbox's share of the loopback network.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use crate::{Error, Result};

/// Services live in `127.N.0.0/16` and Pods in `127.(N+100).0.0/16`.
const NUMBERS: std::ops::Range<u8> = 10..100;
/// Below the range from which the kernel picks ports, so that none is taken between our check and its use.
const FIRST_PORT: u16 = 21000;
const PORTS_EACH: u16 = 4;

pub(crate) struct Network {
    number: u8,
    /// Holding the first port is what keeps other sandboxes off this number.
    _claim: TcpListener,
}

impl Network {
    pub fn claim() -> Result<Self> {
        let try_number = |number| {
            let claim = TcpListener::bind(address(number, 0)).ok()?;
            let free = (1..PORTS_EACH).all(|port| TcpListener::bind(address(number, port)).is_ok());
            free.then_some(Self {
                number,
                _claim: claim,
            })
        };
        NUMBERS.into_iter().find_map(try_number).ok_or_else(|| {
            Error::Failed(format!(
                "no loopback ports are free from {FIRST_PORT} up: stop another sandbox"
            ))
        })
    }

    pub fn api_server(&self) -> SocketAddr {
        address(self.number, 1)
    }

    pub fn etcd(&self) -> SocketAddr {
        address(self.number, 2)
    }

    pub fn etcd_peer(&self) -> SocketAddr {
        address(self.number, 3)
    }

    pub fn service_range(&self) -> String {
        format!("127.{}.0.0/16", self.number)
    }

    pub fn pod_addresses(&self) -> impl Iterator<Item = Ipv4Addr> + Send + use<> {
        let range = self.number + 100;
        (0..=255)
            .flat_map(move |high| (1..255).map(move |low| Ipv4Addr::new(127, range, high, low)))
    }
}

fn address(number: u8, port: u16) -> SocketAddr {
    (
        Ipv4Addr::LOCALHOST,
        FIRST_PORT + u16::from(number) * PORTS_EACH + port,
    )
        .into()
}
