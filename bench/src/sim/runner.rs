//! The entry point of the simulator.

use super::outcome::Outcome;
use super::scenario::Scenario;
use super::world::World;

/// Simulates `scenario`.
pub fn run_scenario(scenario: &Scenario) -> Outcome {
    World::new(scenario).run()
}
