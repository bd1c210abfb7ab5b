//! What each request opens with: the model, the system prompt and the tools.

use super::{Machine, TurnPlan};
use crate::{
    event::{Event, Origin, UserMessage},
    model::{ModelSpec, Setup, Source, ToolStyle},
};
use std::sync::Arc;

impl Machine {
    /// Adds to `plan` the quirks and the tool style that earlier turns found this model to need.
    pub(super) fn keep_what_was_learnt(&self, plan: &mut TurnPlan) {
        let Some(setup) = self.state.view.setup() else {
            return;
        };
        if setup.model.label() != plan.model.label() {
            return;
        }
        plan.model.quirks.extend(&setup.model.quirks);
        if setup.model.tool_style == ToolStyle::Text && plan.text.is_some() {
            plan.model.tool_style = ToolStyle::Text;
        }
    }

    /// Logs the setup for `model`, if it is new. The system prompt stays as the session began, so that the
    /// provider's cache stays valid.
    pub(super) fn set_up(&mut self, model: ModelSpec, plan: &TurnPlan) {
        let current = self.state.view.setup();
        let system = match current {
            Some(setup) if setup.model.tool_style == model.tool_style => setup.system.clone(),
            _ => plan.sections_for(model.tool_style).to_vec(),
        };
        let tools = match model.tool_style {
            ToolStyle::Native => plan.tools.clone(),
            ToolStyle::Text => Arc::default(),
        };
        let setup = Setup {
            model,
            system,
            tools,
        };
        if current.is_none_or(|current| **current != setup) {
            self.log(Event::Setup(Arc::new(setup)));
        }
    }

    /// Tells the model, in messages, of each section of the system prompt that has changed.
    pub(super) fn update_sections(&mut self, plan: &TurnPlan) {
        for section in plan.sections_for(plan.model.tool_style) {
            let update = match &*section.text {
                "" => format!("Update: the earlier {} no longer apply.", section.name),
                text => format!("Update, in place of any earlier {}:\n{text}", section.name),
            };
            let known = self
                .state
                .view
                .section(&section.name)
                .map_or("", |text| text);
            if known == &*section.text || known == update {
                continue;
            }
            let origin = if section.source == Source::Skill {
                Origin::Skill
            } else {
                Origin::Troupe
            };
            self.log(Event::User(UserMessage {
                text: update.into(),
                origin,
                id: None,
                section: Some(section.name.clone()),
            }));
        }
    }
}
