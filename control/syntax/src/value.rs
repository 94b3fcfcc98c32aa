//! Values that are written as strings, each with its own error message and hint.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};

use braid_dataplane::lipsin::ZFilter;
use braid_transport::{ControllerKind, Coupling, PathRole, PublicKey, SchedulerKind, TailLoss};
use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// A type that is parsed from a string in an input file or on the command line.
pub trait Value: Sized {
    /// The type's name in error messages, with its article, such as `an IP address`.
    const DESCRIPTION: &str;

    /// Describes the accepted format.
    fn format_hint() -> String;

    /// Returns `None` if `text` is invalid.
    fn parse(text: &str) -> Option<Self>;
}

/// Deserializes a [`Value`] from a string, ignoring surrounding whitespace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<'de, T: Value> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An error raised inside a visitor gets the span of its own element, even within an array.
        struct TextVisitor<T>(PhantomData<T>);

        impl<T: Value> Visitor<'_> for TextVisitor<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} in quotes\n{}", T::DESCRIPTION, T::format_hint())
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Text<T>, E> {
                let error = || E::custom(format!("{text:?} is not {}\n{}", T::DESCRIPTION, T::format_hint()));
                T::parse(text.trim()).map(Text).ok_or_else(error)
            }
        }

        deserializer.deserialize_str(TextVisitor(PhantomData))
    }
}

/// Implements [`Value`] for a type that implements `FromStr`.
macro_rules! impl_value {
    ($type:ty, $description:literal, $hint:literal) => {
        impl Value for $type {
            const DESCRIPTION: &str = $description;

            fn format_hint() -> String {
                $hint.into()
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    };
}

/// Implements [`Value`] for an enum that derives strum's `EnumString` and `VariantNames`.
#[macro_export]
macro_rules! choice {
    ($type:ty, $description:literal) => {
        impl $crate::Value for $type {
            const DESCRIPTION: &str = $description;

            fn format_hint() -> String {
                format!("choose one of: {}", <$type as strum::VariantNames>::VARIANTS.join(", "))
            }

            fn parse(text: &str) -> Option<Self> {
                text.replace(['_', ' '], "-").parse().ok()
            }
        }
    };
}

impl_value!(IpAddr, "an IP address", "write it like 192.0.2.1 or 2001:db8::1, with no prefix length");
impl_value!(IpNet, "an address with a prefix length", "write it like 192.168.1.1/24 or fd00:1::1/64");
impl_value!(SocketAddr, "an address and port", "write it like 198.51.100.1:47200 or [2001:db8::1]:47200");
impl_value!(PublicKey, "a public key", "use the 44 characters that `braid keygen` printed on the peer");
impl_value!(ZFilter, "a link ID or zFilter", "write 64 hex digits, as `braid topo` prints them");
choice!(SchedulerKind, "a scheduler");
choice!(PathRole, "a role");
choice!(TailLoss, "a tail-loss policy");
choice!(ControllerKind, "a congestion controller");
choice!(Coupling, "a coupling");
