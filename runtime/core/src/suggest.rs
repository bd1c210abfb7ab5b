//! Suggests a mode from a prompt's words, with no model request.

use crate::{policy::Mode, text::terms};

const CHANGE: &str = "fix implement refactor edit modify change rename add remove delete write create update debug patch \
    rewrite migrate port optimize optimise 修改 修复 实现 重构 编写 添加 删除 新增 调试 改写 改成 优化 创建 写个 写一 改一 修一";
const CODE: &str = "code file files function test tests bug class module compile typescript javascript rust python java \
    script parser ts js rs py go 代码 文件 函数 测试 编译 脚本 模块 报错 接口";
const OPERATE: &str = "run execute deploy install launch start restart screenshot download publish \
    运行 执行 部署 安装 启动 重启 截图 下载 发布";
const LOOK_UP: &str = "research search find compare survey investigate sources cite latest review summarize summarise \
    read analyze analyse where 调研 研究 搜索 查找 查一 对比 比较 资料 文献 最新 分析 总结 阅读 审查 哪里";
const ASK: &str = "what why how who when explain define difference meaning 什么 如何 怎么 解释 区别 是否 为何 意思";
const HERE: &str = "this these our my repo repository project codebase 这个 这些 项目 仓库 我们";

/// The mode that a prompt seems to need, or `None` if its words give no sign.
pub fn suggest(prompt: &str) -> Option<Mode> {
    let terms = terms(crate::text::head(prompt, 2000));
    let hits = |words: &str| {
        words
            .split_whitespace()
            .filter(|word| terms.iter().any(|term| term == word))
            .count()
    };
    let change = hits(CHANGE);
    let operate = hits(OPERATE);
    let look_up = hits(LOOK_UP);

    let opens_with_question = terms
        .first()
        .is_some_and(|first| ASK.split_whitespace().any(|word| word == first));
    let ends_with_question = prompt.trim_end().ends_with(['?', '？', '吗']);
    let asks_for_work = change + operate > 0;
    if opens_with_question || !asks_for_work && (ends_with_question || hits(ASK) > 0) {
        let needs_sources = hits(HERE) + look_up > 0;
        return Some(if needs_sources {
            Mode::Research
        } else {
            Mode::Qa
        });
    }

    let code = hits(CODE);
    if change > 0 && change + code >= operate.max(look_up) {
        Some(Mode::Coding)
    } else if operate > 0 && operate >= look_up {
        Some(Mode::Execution)
    } else if look_up > 0 {
        Some(Mode::Research)
    } else if code > 0 {
        Some(Mode::Coding)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_in_english_and_chinese() {
        for (prompt, mode) in [
            ("修改这个 TypeScript 文件", Some(Mode::Coding)),
            ("Fix the failing test", Some(Mode::Coding)),
            ("Can you fix the parser?", Some(Mode::Coding)),
            ("What is a monad?", Some(Mode::Qa)),
            ("什么是单子？", Some(Mode::Qa)),
            ("Why does this project use actors?", Some(Mode::Research)),
            ("调研一下最新的向量数据库", Some(Mode::Research)),
            (
                "Deploy the site and take a screenshot",
                Some(Mode::Execution),
            ),
            ("部署并重启服务", Some(Mode::Execution)),
            ("hello", None),
        ] {
            assert_eq!(suggest(prompt), mode, "{prompt}");
        }
    }
}
