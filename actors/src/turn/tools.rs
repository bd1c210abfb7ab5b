//! Which tools a turn has, and which of them its model is shown.

use super::context::{SessionFacts, Turn};
use std::{collections::HashSet, sync::Arc};
use troupe_core::tool::{Resource, ToolSpec};
use troupe_tools::Tool;

/// Whether a tool is of no use without this.
pub(crate) fn needs(tool: &dyn Tool, resource: Resource) -> bool {
    tool.traits().needs == Some(resource)
}

/// Keeps only the last tool of each name, so that the one which is shown is the one that runs.
pub(crate) fn drop_hidden(tools: &mut Vec<Arc<dyn Tool>>) {
    let mut names: HashSet<String> = HashSet::new();
    tools.reverse();
    tools.retain(|tool| names.insert(tool.spec().name.clone()));
    tools.reverse();
}

/// The tools in each request. They stay as they are while the rights and the model do, so that the
/// provider's cache stays valid.
pub(crate) fn shown(turn: &Turn, facts: &SessionFacts, has_skills: bool) -> Arc<[ToolSpec]> {
    let policy = &turn.policy;
    let same_rights = facts.last_policy.as_ref().is_some_and(|last| {
        last.tools == policy.tools && last.visible_tools == policy.visible_tools
    });
    if let Some(setup) = &facts.last_setup
        && same_rights
        && !setup.tools.is_empty()
        && setup.model.name == turn.models.main.spec.name
    {
        return setup.tools.clone();
    }
    let mut candidates = Vec::new();
    for tool in &turn.tools {
        if has_skills || !needs(&**tool, Resource::Skills) {
            candidates.push(tool.spec());
        }
    }
    let frequent = &turn.environment.frequent_tools;
    for spec in frequent {
        let mut servers = turn.environment.plugins.servers();
        if servers.any(|server| server.may_offer(&spec.name)) {
            candidates.push(spec);
        }
    }
    let frequent_names: Vec<String> = frequent.iter().map(|spec| spec.name.clone()).collect();
    let mut shown = policy.show(candidates, &frequent_names);
    shown.dedup_by(|a, b| a.name == b.name);
    substitute(turn, &mut shown);
    shown.into()
}

/// Puts first each tool that the model was trained on, in place of the one that it stands for.
fn substitute(turn: &Turn, shown: &mut Vec<ToolSpec>) {
    for tool in &turn.tools {
        let spec = tool.spec();
        if let Some(substitute) = tool.traits().substitute
            && (substitute.suits_model)(&turn.models.main.spec.name)
            && turn.policy.allows(&spec.name)
            && shown.iter().any(|other| other.name == substitute.replaces)
        {
            shown.retain(|other| other.name != substitute.replaces && other.name != spec.name);
            shown.insert(0, spec.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::drop_hidden;
    use std::sync::Arc;
    use troupe_tools::web::fetch_tool;

    #[test]
    fn of_two_tools_with_one_name_the_later_stays() {
        let later = fetch_tool(Vec::new());
        let mut tools = vec![fetch_tool(Vec::new()), later.clone()];
        drop_hidden(&mut tools);
        assert_eq!(tools.len(), 1);
        assert!(Arc::ptr_eq(&tools[0], &later));
    }
}
