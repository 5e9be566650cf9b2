// A modal form. The browser's own dialog keeps the focus inside, and closes on Escape.
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { type ApiError, useWrite } from "../api";
import type { Writes } from "../types";
import { Refusal } from "./states";

interface Props {
  title: string;
  action?: string;
  isDangerous?: boolean;
  isWide?: boolean;
  write?: { isPending: boolean; error: ApiError | null };
  onSubmit?: (form: FormData) => void;
  onClose: () => void;
  children?: ComponentChildren;
}

export function Dialog({ title, action, isDangerous, isWide, write, onSubmit, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close(); // which gives the focus back
  }, []);
  return (
    <dialog ref={dialog} class={isWide ? "wide" : ""} aria-labelledby={id} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!write?.isPending) onSubmit?.(new FormData(event.currentTarget));
        }}
      >
        <h2 id={id}>{title}</h2>
        {children}
        <Refusal error={write?.error ?? null} />
        <div class="row end">
          <button type="button" onClick={onClose}>
            {action ? "Not now" : "Close"}
          </button>
          {action && (
            <button type="submit" class={isDangerous ? "danger" : "primary"} aria-busy={write?.isPending}>
              {action}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

/** A button that asks before it writes. `label` tells it from its neighbours in a table. */
export function Confirm<N extends keyof Writes>(props: {
  button: string;
  label?: string;
  title: string;
  isDangerous?: boolean;
  operation: N;
  given: (form: FormData) => Writes[N]["takes"];
  onDone?: (result: Writes[N]["gives"]) => void;
  children?: ComponentChildren;
}) {
  const [isOpen, setOpen] = useState(false);
  const write = useWrite(props.operation);
  const close = () => {
    setOpen(false);
    write.reset();
  };
  const onSuccess = (result: Writes[N]["gives"]) => {
    close();
    props.onDone?.(result);
  };
  return (
    <>
      <button type="button" aria-label={props.label} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {props.button}
      </button>
      {isOpen && (
        <Dialog
          title={props.title}
          action={props.button}
          isDangerous={props.isDangerous}
          write={write}
          onClose={close}
          onSubmit={(form) => write.mutate(props.given(form), { onSuccess })}
        >
          {props.children}
        </Dialog>
      )}
    </>
  );
}
