"""A notebook without a kernel: IPython's shell in this process, with inline figures, recording what cells show."""

import contextlib

import matplotlib.pyplot as plt
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


class Echo(DisplayHook):
    def write_output_prompt(self):
        pass

    def write_format_data(self, format_dict, md_dict=None):
        self.shell.shown.append(format_dict)


class Publisher(DisplayPublisher):
    def publish(self, data, *_, **__):
        self.shell.shown.append(data)


class Shell(InteractiveShell):
    def enable_gui(self, gui=None):
        pass

    def showtraceback(self, exc_tuple=None, *_, **__):
        """IPython calls this for an error in a cell, and also for one in a display, which it then passes over."""
        self.errors.append((exc_tuple or self._get_exc_info())[1])

    def show(self, source):
        """Run a cell, and return its outputs, each a dict by MIME type."""
        self.shown, self.errors = [], []
        self.run_cell(source, store_history=True).raise_error()
        assert not self.errors
        return self.shown


@contextlib.contextmanager
def notebook(folder):
    config = Config(HistoryManager=dict(enabled=False))
    shell = Shell.instance(config=config, ipython_dir=str(folder), displayhook_class=Echo, display_pub_class=Publisher)
    try:
        with plt.rc_context():
            shell.enable_matplotlib("inline")
            plt.rcParams["figure.dpi"] = 20
            yield shell
    finally:
        shell.enable_matplotlib("agg")
        plt.interactive(False)
        plt.uninstall_repl_displayhook()
        shell.cleanup()
        Shell.clear_instance()
