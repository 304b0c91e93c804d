"""The rule language: from `.bc` text to what the rules say in a state.

Each line imports only from those below it:

    explanation                     why the rules say what they say
    rules                           the rules at work in one environment
    solving/                        translation to clingo, and the cache of its answers
    checking/                       names, types and expressions
    parsing/                        text to syntax tree
    advisors, decision, sandbox     Python functions as rules; the answer; clingo under limits
    world, components/              the environment; actions with components, and conditions on them
    clingo_api, diagnostics, limits
"""
