"""The one source of what stands below the scripts' lines. Nothing imports it: `make stamp` copies from it.

A script gets the definitions that it uses, directly or through others. Where several files define a name, it gets
the one that its file in scripts/ defines or imports, and otherwise the one from the earliest file of ORDER. A class
that extends its namesake, such as `class Args(flags.Args)`, is stamped as one class with the members of both.
A shared file may extend `Args` so too, for the scripts that use anything else of that file.
A variant that builds on the usual definition imports it under another name, and it is stamped under that name.
"""

ORDER = ("errors", "flags", "spaces", "environments", "checkpoints", "evaluation", "run", "stepping", "scales",
         "compiling", "masks", "replay", "vectors", "processes", "workers", "ranks", "pixels", "atari", "teams",
         "demonstrations", "offline", "goals", "maze", "pictures", "tables", "graphs", "labels", "dates",
         "price_columns", "prices", "portfolios", "board_games", "texts", "language_models", "released", "scripts",
         "main")
