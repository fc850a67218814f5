//! API types, markers, watches, logging and metrics that Volwarden's parts share.
