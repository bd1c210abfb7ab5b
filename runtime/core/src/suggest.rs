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

pub fn suggest(prompt: &str) -> Option<Mode> {
    let terms = terms(crate::text::head(prompt, 2000));
    let hits = |words: &str| {
        words
            .split_whitespace()
            .filter(|word| terms.iter().any(|term| term == word))
            .count()
    };
    let opens_with_question = terms
        .first()
        .is_some_and(|first| ASK.split_whitespace().any(|word| word == first));
    let asks = opens_with_question || hits(ASK) > 0 && hits(CHANGE) + hits(OPERATE) == 0;
    let question =
        asks || prompt.trim_end().ends_with(['?', '？', '吗']) && hits(CHANGE) + hits(OPERATE) == 0;
    match () {
        () if question && hits(HERE) + hits(LOOK_UP) > 0 => Some(Mode::Research),
        () if question => Some(Mode::Qa),
        () if hits(CHANGE) > 0 && hits(CHANGE) + hits(CODE) >= hits(OPERATE).max(hits(LOOK_UP)) => {
            Some(Mode::Coding)
        }
        () if hits(OPERATE) > 0 && hits(OPERATE) >= hits(LOOK_UP) => Some(Mode::Execution),
        () if hits(LOOK_UP) > 0 => Some(Mode::Research),
        () if hits(CODE) > 0 => Some(Mode::Coding),
        () => None,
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
