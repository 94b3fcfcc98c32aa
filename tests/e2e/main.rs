//! End-to-end tests of the built program. Those that need a network make their own, in namespaces.

mod bench;
mod bond;
mod cli;
mod doctor;
mod fabric;
mod faults;
mod fetch;
mod forwarder;
mod install;
mod isolation;
mod keys;
mod liars;
mod monitoring;
mod policy;
mod queues;
mod released_formats;
mod reload;
mod replay;
mod router;
mod spoke;
mod strangers;
mod support;
mod topo;
mod uplinks;
mod usage;
