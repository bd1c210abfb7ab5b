//! Both sandboxes, and secrets.

mod confinement;
mod nested;
mod quota;
mod secrets;
