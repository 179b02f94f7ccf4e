"""Records a conversation's skills and variables, and brings them back in a new kernel.

There are three kinds of thing. Code, and library objects that cannot be copied, are `Made` again
by replaying the statements (`Step`s) that made and changed them. Data comes back from a stored
`Snapshot`. A statement that had an effect outside the kernel is work, and is never repeated.

`keeper` runs round each statement: `loader` first restores what it names, and `tracker` then notes
in the `ledger` what it changed. At the end of the cell, `saving` turns that into entries.
"""
