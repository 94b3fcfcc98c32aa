//! Non-negative numbers with a unit. The unit is part of each key's name, as in `delay_ms`.

use braid_transport::Duration;
use serde::de::{Deserialize, Deserializer, Error};

macro_rules! quantity {
    ($name:ident, $unit:literal, $max:literal) => {
        #[doc = concat!("A number of ", $unit, ".")]
        #[derive(Debug, Clone, Copy)]
        pub struct $name(pub f64);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_quantity(deserializer, $unit, $max).map(Self)
            }
        }
    };
}

quantity!(Mbps, "Mbit/s", 10_000_000.0);
quantity!(Gigabytes, "gigabytes", 1_000_000_000.0);
quantity!(Millis, "milliseconds", 600_000.0);
quantity!(Seconds, "seconds", 2_592_000.0);
quantity!(Percent, "percent", 100.0);

fn deserialize_quantity<'de, D: Deserializer<'de>>(
    deserializer: D,
    unit: &str,
    max: f64,
) -> Result<f64, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let number = value.as_float().or(value.as_integer().map(|number| number as f64));
    let reason = if number.is_some() { "is out of range" } else { "is not a number" };
    let error = || {
        D::Error::custom(format!("{value} {reason}\ngive {unit} from 0 to {max}, without quotes or a unit"))
    };
    number.filter(|number| (0.0..=max).contains(number)).ok_or_else(error)
}

impl From<&Millis> for Duration {
    fn from(millis: &Millis) -> Self {
        Self::from_secs_f64(millis.0 / 1e3)
    }
}

impl From<&Seconds> for Duration {
    fn from(seconds: &Seconds) -> Self {
        Self::from_secs_f64(seconds.0)
    }
}

impl Percent {
    /// Converts to a fraction in `0.0..=1.0`.
    pub fn as_fraction(self) -> f64 {
        self.0 / 100.0
    }
}
