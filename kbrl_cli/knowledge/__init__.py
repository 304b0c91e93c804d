"""The rule language: from `.bc` text to what the rules say in a state.

Parsing       source, tokens, grammar.lark, parser -> syntax
Checking      names, declarations; expressions, builtins, values; checks, observed, terms; asp; clouds
              -> program
Translating   codegen and runtime, for expressions to Python; translate, for rules to clingo
Solving       solver (the only user of clingo), sandbox, grounding, reasoner -> decision
In use        rules, advisors
Tools         explanation, typed, possibilities, starter
"""
