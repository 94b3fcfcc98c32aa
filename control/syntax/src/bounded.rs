//! Integers whose range is checked during deserialization.

use serde::de::{Deserialize, Deserializer, Error};

/// An integer in `MIN..=MAX`.
#[derive(Debug, Clone, Copy)]
pub struct BoundedU32<const MIN: u32, const MAX: u32>(pub u32);

/// An MTU, from IPv4's minimum reassembly size to the size of a jumbo frame.
pub type Mtu = BoundedU32<576, 9216>;

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for BoundedU32<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let number = value.as_integer().and_then(|number| u32::try_from(number).ok());
        let reason = if value.is_integer() { "is out of range" } else { "is not an integer" };
        let error = || {
            D::Error::custom(format!("{value} {reason}\nuse a number from {MIN} to {MAX}, without quotes"))
        };
        number.filter(|number| (MIN..=MAX).contains(number)).map(Self).ok_or_else(error)
    }
}
